model: Naive
description: The last value
