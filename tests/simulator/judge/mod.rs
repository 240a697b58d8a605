//! The judge, which holds lastout to its promises. It shares no logic with the product.

mod claims;
mod events;
mod record;
mod reruns;
mod terms;

pub use self::record::{Judge, Promise, RunRecord, Write};
pub use self::terms::{Review, Terms};
