//! Which cluster this is: identity, guards and connection. It calls AWS and Kubernetes, and only reads.

mod connect;
mod error;
pub mod guards;
mod hint;
mod host;
mod life;
mod myself;
mod target;
mod wanted;

pub use connect::{Api, Route};
pub use error::TargetError;
pub use host::Host;
#[cfg(test)]
pub use host::Network;
pub use life::look_for_life;
pub use myself::Myself;
pub use target::{Standing, Target};
pub use wanted::{Wanted, region_in_use};
