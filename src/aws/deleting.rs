//! What is said of a thing that is on its way out, and needs no write.

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Deleting {
    #[error("waiting for EC2 to report it terminated")]
    Instance,
    #[error("EKS is deleting it")]
    InEks,
    #[error("AWS is deleting it")]
    Resource,
}
