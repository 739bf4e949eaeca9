//! What the sandbox's file tree holds, worked out from the plan and the host's tree.
//!
//! A mount that covers a file falls away when the host replaces that file by rename. So a granted
//! folder that holds a hidden file is never mounted itself: a read-only stand-in takes its place,
//! and its other entries are mounted into that one by one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

use super::Explain;
use crate::{Error, Moved, Plan};

const MAX_LINKS: usize = 40;
const MAX_ENTRIES: usize = 2000;
const SYSTEM: [&str; 8] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"];
/// People keep settings and projects in these.
const NOT_SYSTEM: [&str; 3] = ["/usr/etc", "/usr/local/etc", "/usr/src"];
const ETC: [&str; 20] = [
    "alternatives",
    "ca-certificates/extracted",
    "crypto-policies",
    "fonts",
    "ld.so.cache",
    "ld-musl-aarch64.path",
    "ld-musl-x86_64.path",
    "localtime",
    "mime.types",
    "os-release",
    "pki/ca-trust/extracted",
    "pki/tls/cert.pem",
    "pki/tls/certs/ca-bundle.crt",
    "pki/tls/openssl.cnf",
    "protocols",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "timezone",
];

/// Parents sort before what they hold, which is the order to mount in.
pub(super) struct Layout(pub BTreeMap<PathBuf, Node>);

#[derive(Clone, PartialEq)]
pub(super) enum Node {
    /// The host's own file or folder.
    Host {
        write: bool,
    },
    Moved(Moved),
    Link(PathBuf),
    /// A read-only folder that holds only the nodes below it.
    StandIn,
    /// A private, writable folder in memory.
    Scratch,
    Text(String),
}

/// A path without symbolic links, and the links that led to it.
struct Resolved {
    real: PathBuf,
    links: Vec<(PathBuf, PathBuf)>,
}

impl Layout {
    pub fn of(plan: &Plan, home: &Path, texts: Vec<(&str, String)>) -> Result<Self, Error> {
        let mut layout = Self(BTreeMap::new());
        layout.add_system()?;
        layout.add_grants(plan)?;
        for moved in &plan.moved {
            let from = resolve(&moved.from)?.real;
            layout.0.insert(moved.to.clone(), Node::Moved(Moved { from, ..moved.clone() }));
        }
        for folder in [Path::new("/tmp"), Path::new("/var/tmp"), home] {
            layout.add_unless_granted(resolve(folder)?, Node::Scratch);
        }
        for (path, text) in texts {
            layout.add_unless_granted(
                Resolved { real: path.into(), links: vec![] },
                Node::Text(text),
            );
        }
        layout.hide(&plan.hidden)?;
        layout.add_links(resolve(&plan.cwd)?.links);
        // A folder that is a mount point cannot be renamed, which would move what it protects.
        let protected = layout
            .0
            .iter()
            .filter(|(_, node)| matches!(node, Node::StandIn | Node::Host { write: false }));
        let above = protected.flat_map(|(path, _)| path.ancestors().skip(1));
        let movable = above.filter(|folder| layout.access(folder) == Some(true));
        for folder in movable.map(PathBuf::from).collect::<Vec<_>>() {
            layout.0.insert(folder, Node::Host { write: true });
        }
        // These come with their folder. Making one would follow whatever that has become by then.
        let links = layout.0.iter().filter(|(_, node)| matches!(node, Node::Link(_)));
        let mounted = links
            .map(|(link, _)| link.clone())
            .filter(|link| link.parent().is_some_and(|folder| layout.access(folder).is_some()));
        for link in mounted.collect::<Vec<_>>() {
            layout.0.remove(&link);
        }
        Ok(layout)
    }

    /// Whether the host's `path` can be written inside; `None` if it is not there.
    pub fn access(&self, path: &Path) -> Option<bool> {
        match path.ancestors().find_map(|above| self.0.get(above)) {
            Some(Node::Host { write }) => Some(*write),
            _ => None,
        }
    }

    fn add_system(&mut self) -> Result<(), Error> {
        let runtimes = fs::read_dir("/etc").into_iter().flatten().flatten().filter(|entry| {
            let name = entry.file_name();
            ["java-", "python3"].iter().any(|start| name.to_string_lossy().starts_with(start))
        });
        let etc = ETC.iter().map(|name| Path::new("/etc").join(name));
        let all = SYSTEM.iter().map(PathBuf::from).chain(etc).chain(runtimes.map(|e| e.path()));
        for path in all.filter(|path| path.exists()) {
            self.add(resolve(&path)?, Node::Host { write: false });
        }
        let private =
            NOT_SYSTEM.iter().map(PathBuf::from).filter(|p| p.is_dir() && !p.is_symlink());
        self.0.extend(private.map(|folder| (folder, Node::StandIn)));
        Ok(())
    }

    fn add_grants(&mut self, plan: &Plan) -> Result<(), Error> {
        let writable: Vec<_> =
            plan.write.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let is_writable = |path: &Path| writable.iter().any(|folder| path.starts_with(folder));
        for path in &plan.code {
            let resolved = resolve(path)?;
            // Such a link may have been redirected since the path was checked.
            let is_unstable = resolved.links.iter().any(|(link, _)| is_writable(link));
            if is_unstable || is_writable(&resolved.real) {
                self.add_links(resolved.links);
            } else {
                self.add_unless_granted(resolved, Node::Host { write: false });
            }
        }
        for (paths, write) in [(&plan.read, false), (&plan.write, true)] {
            for path in paths {
                let shown = path.display();
                path.metadata().or_say(&format!("cannot grant {shown}"))?;
                let resolved = resolve(path)?;
                let real = &resolved.real;
                if real.parent().is_none()
                    || ["/proc", "/dev", "/sys"].iter().any(|k| real.starts_with(k))
                {
                    return Err(Error(format!(
                        "{shown} cannot be granted: it would undo the sandbox; name the folders that the server needs"
                    )));
                }
                if let Some((link, _)) = resolved.links.iter().find(|(link, _)| is_writable(link)) {
                    return Err(Error(format!(
                        "the grant {shown} leads through the link {}, which the server could redirect; grant its target instead",
                        link.display()
                    )));
                }
                self.add(resolved, Node::Host { write });
            }
        }
        Ok(())
    }

    fn add(&mut self, path: Resolved, node: Node) {
        self.add_links(path.links);
        self.0.insert(path.real, node);
    }

    fn add_links(&mut self, links: Vec<(PathBuf, PathBuf)>) {
        self.0.extend(links.into_iter().map(|(link, target)| (link, Node::Link(target))));
    }

    fn add_unless_granted(&mut self, path: Resolved, node: Node) {
        self.add_links(path.links);
        if self.access(&path.real).is_none() {
            self.0.insert(path.real, node);
        }
    }

    fn hide(&mut self, hidden: &[PathBuf]) -> Result<(), Error> {
        let hidden: Vec<_> = hidden.iter().map(|path| resolve(path)).collect::<Result<_, _>>()?;
        let left_out: BTreeSet<_> =
            hidden.iter().flat_map(|path| with_backups(&path.real)).collect();
        for Resolved { real, links } in &hidden {
            if matches!(self.0.get(real), Some(Node::Host { .. })) {
                return Err(Error(format!(
                    "{} is the gateway's own and cannot be granted; give the server a copy",
                    real.display()
                )));
            }
            for (link, _) in links {
                self.stand_in_above(link, &left_out)?;
            }
            if !real.is_dir() {
                self.stand_in_above(real, &left_out)?;
            }
            for folder in with_backups(real) {
                if folder.is_dir() && !folder.is_symlink() && self.access(&folder).is_some() {
                    self.0.insert(folder, Node::StandIn);
                }
            }
        }
        Ok(())
    }

    fn stand_in_above(&mut self, path: &Path, left_out: &BTreeSet<PathBuf>) -> Result<(), Error> {
        let Some(folder) = path.ancestors().skip(1).find(|above| above.is_dir()) else {
            return Ok(());
        };
        let Some(write) = self.access(folder) else { return Ok(()) };
        let listing = format!("cannot list {}", folder.display());
        for (count, entry) in fs::read_dir(folder).or_say(&listing)?.enumerate() {
            if count == MAX_ENTRIES {
                return Err(Error(format!(
                    "{} cannot be hidden among more than {MAX_ENTRIES} other files of a granted folder; move it to a folder of its own",
                    path.display()
                )));
            }
            let entry = entry.or_say(&listing)?.path();
            if !left_out.contains(&entry) {
                let node = entry.read_link().map_or(Node::Host { write }, Node::Link);
                self.0.entry(entry).or_insert(node);
            }
        }
        self.0.insert(folder.to_owned(), Node::StandIn);
        Ok(())
    }
}

/// A file, and the copies that editors leave beside it.
fn with_backups(file: &Path) -> [PathBuf; 6] {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let beside = |before: &str, after: &str| file.with_file_name(format!("{before}{name}{after}"));
    [
        file.into(),
        beside("", "~"),
        beside("", ".bak"),
        beside("", ".orig"),
        beside(".", ".swp"),
        beside("#", "#"),
    ]
}

/// Unlike `canonicalize`, keeps the links, and accepts a path that does not exist yet.
fn resolve(path: &Path) -> Result<Resolved, Error> {
    let mut resolved = Resolved { real: PathBuf::new(), links: Vec::new() };
    let mut rest = path.to_owned();
    loop {
        let mut parts = rest.components();
        match parts.next() {
            None => return Ok(resolved),
            Some(Component::ParentDir) => drop(resolved.real.pop()),
            Some(Component::CurDir) => {}
            Some(part) => resolved.real.push(part),
        }
        rest = parts.as_path().to_owned();
        if let Ok(target) = resolved.real.read_link() {
            if resolved.links.len() == MAX_LINKS {
                return Err(Error(format!("{} is a loop of symbolic links", path.display())));
            }
            rest = target.join(rest);
            resolved.links.push((resolved.real.clone(), target));
            resolved.real.pop();
        }
    }
}
