//! How the demo looks.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use clap::builder::styling::{AnsiColor, Style};
use config::Launch;
use wire::text::visible;

use super::approver::Approver;
use super::script::{ALICE, Call, FIONA};
use super::verdict::{Outcome, Verdict};

const WIDTH: usize = 80;
const PLAIN: Style = Style::new();
const BOLD: Style = PLAIN.bold();
const DIM: Style = PLAIN.dimmed();
const CODE: Style = AnsiColor::Cyan.on_default();

pub(super) struct Screen {
    coloured: bool,
}

impl Screen {
    pub fn new() -> Self {
        let declined = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self { coloured: io::stdout().is_terminal() && !declined }
    }

    pub fn opening(&self) -> io::Result<()> {
        writeln!(io::stdout())?;
        self.heading("Countersign")?;
        self.paragraph(
            2,
            PLAIN,
            "A gateway is running in front of a small shop with two tenants, Acme and Globex. A \
             script plays the agent. Each call is real, and each verdict is read from the reply.",
        )?;
        writeln!(io::stdout())
    }

    pub fn heading(&self, title: &str) -> io::Result<()> {
        let rule = "─".repeat(WIDTH.saturating_sub(title.len() + 1));
        writeln!(io::stdout(), "{} {}\n", self.paint(BOLD, title), self.paint(DIM, &rule))
    }

    pub fn step(&self, step: &Call, verdict: &Verdict) -> io::Result<()> {
        let (colour, label, note) = match &verdict.outcome {
            Outcome::Allowed => (AnsiColor::Green, "✓ allowed", "the shop answers:"),
            Outcome::Held { reason, .. } => (AnsiColor::Yellow, "… held", reason.as_str()),
            Outcome::Refused { reason } => (AnsiColor::Red, "✗ refused", reason.as_str()),
            Outcome::Failed { reason } => (AnsiColor::Yellow, "! failed", reason.as_str()),
        };
        self.paragraph(2, PLAIN, step.story)?;
        self.line(4, CODE, &format!("{} {}", step.tool, step.arguments))?;
        writeln!(io::stdout(), "    {}  {note}", self.paint(colour.on_default().bold(), label))?;
        self.paragraph(6, DIM, &verdict.words)?;
        writeln!(io::stdout())
    }

    pub fn answers(&self, story: &str, answered: &[String]) -> io::Result<()> {
        self.paragraph(2, PLAIN, story)?;
        answered.iter().try_for_each(|answer| self.paragraph(4, DIM, answer))?;
        writeln!(io::stdout())
    }

    pub fn tally(&self, outcomes: &[Outcome], refunded_cents: u64) -> io::Result<()> {
        let refused = outcomes.iter().filter(|one| matches!(one, Outcome::Refused { .. })).count();
        let held = outcomes.iter().filter(|one| matches!(one, Outcome::Held { .. })).count();
        let (made, dollars, cents) = (outcomes.len(), refunded_cents / 100, refunded_cents % 100);
        let tally = format!(
            "{made} calls: {refused} refused, {held} held. The shop paid out ${dollars}.{cents:02}.\n"
        );
        self.line(2, BOLD, &tally)
    }

    pub fn invitation(
        &self,
        url: &str,
        token: &str,
        config: &Path,
        approver: &Approver,
    ) -> io::Result<()> {
        let config = config.to_string_lossy();
        let audit = Launch {
            command: env::args_os().next().unwrap_or_default().to_string_lossy().into(),
            args: ["audit", "list", "--config", &config].map(String::from).into(),
            cwd: None,
            env: Vec::new(),
        };
        let header = r#"--header "Authorization: Bearer $COUNTERSIGN_TOKEN""#;
        let offers = [
            (
                "Open the console, where that refund waits:".to_owned(),
                format!("{}/", approver.console),
            ),
            (
                "Log in with this name and password:".into(),
                format!("{} {}", FIONA.user, approver.password),
            ),
            (
                format!("A token for {} of {}:", ALICE.user, ALICE.tenant),
                format!("export COUNTERSIGN_TOKEN={token}"),
            ),
            (
                "Connect a client, and ask it to deal with tickets T-1 and T-2:".into(),
                format!("claude mcp add --transport http shop {url} {header}"),
            ),
            ("Read the record of every call:".into(), audit.to_string()),
            ("Change the rules; edits apply within a second:".into(), config.into_owned()),
        ];
        self.heading("Your turn")?;
        for (what, how) in offers {
            self.line(2, PLAIN, &what)?;
            self.line(4, CODE, &format!("{how}\n"))?;
        }
        self.line(2, DIM, "Ctrl-C stops the demo and removes its folder.")
    }

    fn paragraph(&self, indent: usize, style: Style, text: &str) -> io::Result<()> {
        let mut line = String::new();
        for word in text.split_whitespace() {
            if !line.is_empty() && indent + line.chars().count() + word.chars().count() > WIDTH {
                self.line(indent, style, std::mem::take(&mut line).trim_end())?;
            }
            line.extend([word, " "]);
        }
        self.line(indent, style, line.trim_end())
    }

    fn line(&self, indent: usize, style: Style, text: &str) -> io::Result<()> {
        writeln!(io::stdout(), "{:indent$}{}", "", self.paint(style, &visible(text)))
    }

    fn paint(&self, style: Style, text: &str) -> String {
        if self.coloured { format!("{style}{text}{style:#}") } else { text.to_owned() }
    }
}
