//! The one file that is pinned of a command that is no package launcher.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use config::Resolved;

use crate::install::Tools;
use crate::{ANY_PLATFORM, Error, digests, platform};

/// These change with the system's updates, and say nothing about the server.
const INTERPRETERS: [&str; 18] = [
    "bash", "bun", "dash", "deno", "dotnet", "java", "node", "nodejs", "npm", "perl", "php",
    "pypy", "python", "ruby", "sh", "tsx", "uv", "zsh",
];
/// What follows is code or a module's name, and then the server's own arguments.
const WITHOUT_SCRIPT: [&str; 4] = ["-c", "-e", "-m", "--eval"];
const WITH_VALUE: [&str; 11] = [
    "-r",
    "-W",
    "-X",
    "--config",
    "--env-file",
    "--import",
    "--loader",
    "--project",
    "--python",
    "--require",
    "--with",
];

/// `None` for an interpreter that is given no script, and for the gateway's built-in servers.
pub(crate) fn pin(
    command: &Path,
    args: &[String],
    cwd: &Path,
    tools: &Tools,
) -> Result<Option<Resolved>, Error> {
    if command == "/proc/self/exe" || std::env::current_exe().is_ok_and(|own| own == command) {
        return Ok(None);
    }
    let name = command.file_name().unwrap_or_default().to_string_lossy();
    let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let (file, is_script) = if INTERPRETERS.contains(&unversioned) {
        let Some(script) = script(args, cwd) else { return Ok(None) };
        (script, true)
    } else {
        let program = tools.find(command, cwd)?.path;
        let is_script = head(&program, 2)? == b"#!";
        (program, is_script)
    };
    let (name, platform) =
        if is_script { ("script", ANY_PLATFORM.into()) } else { ("binary", platform()) };
    let digests = [(platform, digests::of_file(&file)?)].into();
    Ok(Some(Resolved { name: name.into(), digests, packages: Default::default() }))
}

/// The first bytes of a regular file.
fn head(path: &Path, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if path.metadata()?.is_file() {
        File::open(path)?.take(length).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn script(args: &[String], cwd: &Path) -> Option<PathBuf> {
    let (mut words, mut cwd) = (args.iter().map(String::as_str), cwd.to_owned());
    loop {
        match words.next()? {
            word if WITHOUT_SCRIPT.contains(&word) => return None,
            word if WITH_VALUE.contains(&word) => _ = words.next(),
            "--directory" => cwd.push(words.next()?),
            word if word.starts_with('-') => {}
            word if cwd.join(word).is_file() => return Some(cwd.join(word)),
            "run" => {}
            _ => return None,
        }
    }
}
