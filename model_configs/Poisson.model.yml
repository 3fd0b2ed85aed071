model: Poisson
description: "A homogeneous Poisson process"
