//! All that a run takes from the machine that it runs on. The simulator hands it another.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::SdkConfig;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::launch::Launcher;
use super::process::Processes;
use super::runner::RunnerIdentity;
use crate::aws::{Aws, Login};
use crate::clock::Clock;
use crate::engine::Limiter;
use crate::k8s;
use crate::plan::Region;

/// For a kubeconfig's credential plugin, which kube would wait on for ever.
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Host {
    pub clock: Clock,
    pub runner: RunnerIdentity,
    pub network: Rc<dyn Network>,
    pub launcher: Rc<dyn Launcher>,
    /// By region, as AWS counts calls. Clones share them, so runs side by side do too.
    pub limiters: Rc<RefCell<BTreeMap<Option<String>, Rc<Limiter>>>>,
}

/// Makes the two HTTP clients, through which every call passes.
#[async_trait(?Send)]
pub trait Network {
    /// The settings of the AWS clients, with their credentials and their HTTP client.
    async fn aws(&self, region: Option<&Region>, login: &Login) -> SdkConfig;

    /// The Kubernetes client. `None` if a credential plugin does not finish.
    async fn kubernetes(&self, config: kube::Config) -> Option<kube::Result<kube::Client>>;

    /// Another network for one of the runs of `reap`, by its name. They usually all share this one.
    fn for_run(&self, _name: &str) -> Option<Rc<dyn Network>> {
        None
    }
}

impl Host {
    pub fn detect() -> Self {
        Self {
            clock: Clock::start(),
            runner: RunnerIdentity::detect(),
            network: Rc::new(Sockets::default()),
            launcher: Rc::new(Processes::default()),
            limiters: Rc::default(),
        }
    }

    pub(crate) async fn aws(&self, region: Option<&Region>, login: &Login) -> Aws {
        let config = self.network.aws(region, login).await;
        let region = config.region().map(ToString::to_string);
        let limiter = Rc::clone(self.limiters.borrow_mut().entry(region).or_default());
        Aws::new(config, login.profile.clone(), &self.clock, limiter)
    }
}

/// Each login is made once, however many regions and clusters use it.
#[derive(Default)]
struct Sockets(RefCell<BTreeMap<Login, SdkConfig>>);

#[async_trait(?Send)]
impl Network for Sockets {
    async fn aws(&self, region: Option<&Region>, login: &Login) -> SdkConfig {
        if let Some((config, region)) = self.0.borrow().get(login).zip(region) {
            return config.to_builder().region(aws_config::Region::new(region.to_string())).build();
        }
        let config = login.configure(region).await;
        self.0.borrow_mut().insert(login.clone(), config.clone());
        config
    }

    async fn kubernetes(&self, config: kube::Config) -> Option<kube::Result<kube::Client>> {
        timeout(PLUGIN_TIMEOUT, spawn_blocking(|| k8s::client(config))).await.ok()?.ok()
    }
}
