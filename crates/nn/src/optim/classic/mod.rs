//! Classic optimisation: conjugate gradients, finite differences, restarts and ensembles.
