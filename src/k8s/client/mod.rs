//! The client of the API server: lists, watches and writes, for objects of any kind.
//!
//! Start at `Kube` in `read.rs`.
//!
//! | File | Holds |
//! |---|---|
//! | `read.rs` | the client, its gets and paged lists, and the sending of every request |
//! | `write.rs` | creates, deletes, evictions and patches |
//! | `reflector.rs` | a local copy of one kind's objects, kept current by a watch |
//! | `changes.rs` | the signal by which a watch wakes a resting step |
//! | `listed.rs` | lists of several kinds, of which a role may be denied some |
//! | `discovery.rs` | the lookup of an owner reference's kind |
//! | `decode.rs` | lenient decoding of an object that does not parse |
//! | `error.rs` | the class of each error, which decides whether it is retried |

pub mod changes;
pub mod decode;
pub mod discovery;
pub mod error;
pub mod listed;
pub mod read;
pub mod reflector;
pub mod write;
