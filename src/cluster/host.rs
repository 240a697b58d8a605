//! All that a run takes from the machine that it runs on. The simulator hands it another.

use std::rc::Rc;
use std::time::Duration;

use aws_config::SdkConfig;
use futures::future::LocalBoxFuture;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::myself::Myself;
use crate::aws::{Aws, Login};
use crate::clock::Clock;
use crate::k8s;
use crate::plan::Region;

/// For a kubeconfig's credential plugin, which kube would wait on for ever.
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Host {
    pub clock: Clock,
    pub myself: Myself,
    pub network: Rc<dyn Network>,
}

/// Makes the two HTTP clients, through which every call passes.
pub trait Network {
    fn aws<'a>(
        &'a self,
        region: Option<&'a Region>,
        login: &'a Login,
    ) -> LocalBoxFuture<'a, SdkConfig>;

    /// `None` if a credential plugin does not finish.
    fn kubernetes(
        &self,
        config: kube::Config,
    ) -> LocalBoxFuture<'_, Option<kube::Result<kube::Client>>>;
}

impl Host {
    pub fn detect() -> Self {
        Self { clock: Clock::start(), myself: Myself::detect(), network: Rc::new(Sockets) }
    }

    pub async fn aws(&self, region: Option<&Region>, login: &Login) -> Aws {
        Aws::new(self.network.aws(region, login).await, login.profile.clone(), &self.clock)
    }
}

struct Sockets;

impl Network for Sockets {
    fn aws<'a>(
        &'a self,
        region: Option<&'a Region>,
        login: &'a Login,
    ) -> LocalBoxFuture<'a, SdkConfig> {
        Box::pin(login.configure(region))
    }

    fn kubernetes(
        &self,
        config: kube::Config,
    ) -> LocalBoxFuture<'_, Option<kube::Result<kube::Client>>> {
        Box::pin(async {
            timeout(PLUGIN_TIMEOUT, spawn_blocking(|| k8s::client(config))).await.ok()?.ok()
        })
    }
}
