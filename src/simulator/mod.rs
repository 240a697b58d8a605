//! A deterministic simulator: the real `apply` and `watch`, on a paused clock, against a model.
//!
//! It opens no socket and no file. One seed decides the world and all that goes wrong in it, so
//! `tests/simulate SEED` replays a failure exactly.
//!
//! | File | Its job |
//! |---|---|
//! | `model` | Kubernetes, Karpenter, the other controllers and AWS |
//! | `network` | carries the product's calls to the model, through hooks |
//! | `programs` | stands in for those of `run` steps |
//! | `simulation` | starts, kills and awaits runs |
//! | `judge` | checks the promises and rules at each event, by the run's `terms` |
//! | `claims`, `reruns` | check each report, and each series of runs |
//! | `worlds`, `plans`, `faults`, `meddling` | what a seed draws from |
//! | `trial` | one seed from start to end |
//! | `seeds` | runs many, and reports their `coverage` |
//! | `scenarios` | chosen worlds, each with its right outcome |

mod claims;
mod coverage;
mod faults;
mod judge;
mod meddling;
mod model;
mod network;
mod plans;
mod programs;
mod reruns;
mod scenarios;
mod seeds;
mod simulation;
mod terms;
mod trial;
mod worlds;
