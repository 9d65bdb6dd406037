//! Leader election on a `Lease`.
//!
//! A lease expires when it has not changed for its duration, as measured by this process. Clocks therefore need not
//! agree.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Config, Context, Error};
use crate::describe;

pub struct Election<'a> {
    leases: Api<Lease>,
    config: &'a Config,
    /// The lease's resource version, and when this process first saw that version.
    seen: (Option<String>, Instant),
    holder: String,
}

impl<'a> Election<'a> {
    pub fn new(context: &'a Context) -> Self {
        let leases = Api::default_namespaced(context.kube.clone());
        Self { leases, config: &context.config, seen: (None, Instant::now()), holder: String::new() }
    }

    fn retry_interval(&self) -> Duration {
        self.config.lease_duration / 6
    }

    pub async fn acquire(&mut self) -> Result<(), Error> {
        loop {
            match timeout(self.retry_interval() * 4, self.try_acquire()).await {
                Ok(Ok(true)) => return Ok(()),
                Ok(Err(kube::Error::Api(status))) if status.is_forbidden() => return Err(Error(status.message)),
                Ok(Err(error)) => tracing::warn!("The lease cannot be taken. {}", describe(&error)),
                Ok(Ok(false)) | Err(_) => {}
            }
            sleep(self.retry_interval()).await;
        }
    }

    /// Keeps renewing the lease. Returns when another operator leads, or could take over soon.
    pub async fn keep_renewing(&mut self) {
        let mut renewed = Instant::now();
        loop {
            sleep(self.retry_interval()).await;
            let started = Instant::now();
            match timeout_at(renewed + self.retry_interval() * 4, self.try_acquire()).await {
                Ok(Ok(true)) => renewed = started,
                Ok(Err(error)) if renewed.elapsed() < self.retry_interval() * 3 => {
                    tracing::warn!("The lease cannot be renewed. {}", describe(&error));
                }
                _ => return,
            }
        }
    }

    /// Gives up the lease, so that the next leader need not wait for it to expire.
    pub async fn release(&self) {
        let release = async {
            let mut lease = self.leases.get(&self.config.lease_name).await.ok()?;
            lease.spec.as_mut()?.holder_identity.take_if(|holder| *holder == self.config.identity)?;
            self.leases.replace(&self.config.lease_name, &PostParams::default(), &lease).await.ok()
        };
        _ = timeout(Duration::from_secs(5), release).await;
    }

    async fn try_acquire(&mut self) -> kube::Result<bool> {
        let Config { lease_name: name, lease_duration, identity, .. } = self.config;
        let blank = || Lease { metadata: ObjectMeta { name: Some(name.clone()), ..Default::default() }, spec: None };
        let mut lease = self.leases.get_opt(name).await?.unwrap_or_else(blank);
        if lease.metadata.resource_version != self.seen.0 {
            self.seen = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let (spec, now) = (lease.spec.get_or_insert_default(), MicroTime(Timestamp::now()));
        let holder = spec.holder_identity.clone().unwrap_or_default();
        if holder != *identity {
            let duration = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
            if !holder.is_empty() && self.seen.1.elapsed() < duration {
                if holder != self.holder {
                    tracing::info!("This operator stands by while {holder} leads.");
                    self.holder = holder;
                }
                return Ok(false);
            }
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            (spec.holder_identity, spec.acquire_time) = (Some(identity.clone()), Some(now.clone()));
        }
        spec.lease_duration_seconds = Some(lease_duration.as_secs_f64().ceil() as i32);
        spec.renew_time = Some(now);
        let written = match lease.metadata.resource_version {
            Some(_) => self.leases.replace(name, &PostParams::default(), &lease).await,
            None => self.leases.create(&PostParams::default(), &lease).await,
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            written => written.map(|_| true),
        }
    }
}
