model: SeasonalNaive
description: The value of one week before

season: week
