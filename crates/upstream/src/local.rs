//! Starting a server's command for one owner.

use std::path::Path;
use std::sync::Arc;

use config::Share;
use tokio_util::sync::CancellationToken;

use crate::egress::{Connections, Tally};
use crate::transport::process::{self, Process};
use crate::{Change, Failure, Notice, Owner, Server};

impl Server {
    pub(crate) async fn start_process(
        self: &Arc<Self>,
        (command, args, env, cwd): (&Path, &[String], &[(String, String)], &Path),
        owner: &Owner,
        closed: &CancellationToken,
    ) -> Result<Process, Failure> {
        let names = owner.names();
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
        process::confine(self.name.clone(), plan, grants, names, move |egress| tally.add(egress))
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
