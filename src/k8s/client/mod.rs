//! The way to the API server: lists, watches and writes, for objects of any kind.

pub mod changes;
pub mod decode;
pub mod discovery;
pub mod error;
pub mod listed;
pub mod read;
pub mod reflector;
pub mod write;
