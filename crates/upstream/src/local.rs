//! Starting a server's command for one owner.

use std::path::Path;
use std::sync::Arc;

use config::{Share, TENANT, USER};
use launcher::Entry;
use tokio_util::sync::CancellationToken;

use crate::egress::{Connections, Tally};
use crate::transport::process::{self, Process};
use crate::{Change, Failure, Notice, Owner, Server};

impl Server {
    /// Checks the command against its pin. This may install it, which `start_timeout` leaves out.
    pub(crate) async fn entry(&self) -> Result<Option<Arc<Entry>>, Failure> {
        let verified = self.stopped.run_until_cancelled(launcher::verify(&self.endpoint)).await;
        let verified = verified.ok_or(Failure::Unreachable("it is being stopped".into()))?;
        verified.map(|entry| entry.map(Arc::new)).map_err(|error| {
            let cause = self.presentable(&error.to_string());
            match error {
                launcher::Error::Drifted(_) => Failure::Replaced(cause),
                launcher::Error::Failed(_) => Failure::Unreachable(cause),
            }
        })
    }

    pub(crate) async fn start_process(
        self: &Arc<Self>,
        (command, args, env, cwd): (&Path, &[String], &[(String, String)], &Path),
        entry: Option<&Arc<Entry>>,
        owner: &Owner,
        closed: &CancellationToken,
    ) -> Result<Process, Failure> {
        let names = owner.names();
        let args = entry.map_or(args, |entry| &entry.args);
        let sharers = match self.settings.share {
            Share::User => names.fill(USER),
            Share::Tenant => format!("tenant.{}", names.fill(TENANT)),
            Share::All => "all".into(),
        };
        let entry = entry.map(|entry| (entry.clone(), sharers));
        let plan = process::plan(command, args, env, cwd, &names);
        let Some(grants) = self.endpoint.sandbox.clone() else {
            return process::spawn_unconfined(&plan);
        };
        let tally = Arc::new(Tally::default());
        if !grants.network.is_empty() {
            let who = owner.who.clone().filter(|_| self.settings.share == Share::User);
            let (server, tally, closed) = (self.clone(), tally.clone(), closed.clone());
            self.tasks.spawn(async move {
                tally
                    .report(closed, |counts| server.tell(Connections { who: who.clone(), counts }))
                    .await;
            });
        }
        process::confine(self.name.clone(), plan, grants, names, entry, move |egress| {
            tally.add(egress)
        })
        .await
    }

    fn tell(&self, connections: Connections) {
        for egress in connections.counts.keys() {
            if let Some(refusal) = &egress.refusal {
                let destination = wire::text::visible(&egress.destination);
                let refusal = wire::text::visible(refusal);
                tracing::warn!("server {} may not reach {destination}: {refusal}", self.name);
            }
        }
        let notice = Notice {
            server: self.name.clone(),
            user: None,
            change: Change::Connected(connections),
        };
        drop(self.notices.send(notice.into()));
    }
}
