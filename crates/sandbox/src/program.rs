//! Finding a command, its interpreter and their libraries.
//!
//! A server may be able to write where these lie. So nothing found here grants more than code:
//! executables, source files, and folders whose own name says that they hold libraries. And since
//! a running server can redirect a link at any moment, each check is made on a path without links,
//! and that very path is listed.

use std::env::{join_paths, split_paths};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Error;

const MAX_INTERPRETERS: usize = 4;
const HEAD_BYTES: u64 = 4096;
const LIBRARIES: [&str; 3] = ["lib", "lib64", "libexec"];
const MANAGERS: [&str; 6] = ["pyenv", "nodenv", "rbenv", "asdf", "mise", "volta"];
const PYTHON: &[&str] = &["py"];
const NODE: &[&str] = &["js", "mjs", "cjs", "ts", "mts", "cts"];

/// A command as it can run confined.
#[derive(Debug, Clone)]
pub struct Program {
    /// Absolute, and never a version manager's shim.
    pub path: PathBuf,
    /// What it must be able to read in order to start, and the links that lead there.
    pub code: Vec<PathBuf>,
    /// The `PATH` on which its shebang finds the same interpreter inside.
    pub search_path: String,
}

impl Program {
    /// Looks for `command` from `cwd` or on `search_path` (default: the gateway's own). Nothing that
    /// lies in `writable` is run in the search. Blocks.
    pub fn find(
        command: &Path,
        args: &[String],
        cwd: &Path,
        search_path: Option<&str>,
        writable: &[PathBuf],
    ) -> Result<Self, Error> {
        let search_path = search_path.map_or_else(default_search_path, String::from);
        let mut program = Self { path: PathBuf::new(), code: Vec::new(), search_path };
        program.path = program.locate(command, cwd, true, writable)?;
        let (mut file, mut script) = (program.path.clone(), None);
        for _ in 0..MAX_INTERPRETERS {
            program.add_executable(&file);
            let Some(interpreter) = shebang(&file) else { break };
            let interpreter = program.locate(&interpreter, cwd, false, writable)?;
            script = Some(std::mem::replace(&mut file, interpreter));
        }
        let name = name_of(&file);
        let kinds = match name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "python" | "pypy" => PYTHON,
            "node" | "nodejs" | "bun" | "deno" => NODE,
            "sh" | "bash" | "dash" => &["sh"],
            _ => &[],
        };
        let named = args.iter().map(|arg| cwd.join(arg)).find(|path| is_source(path, kinds));
        for script in script.into_iter().chain(named) {
            program.add_script(script, kinds);
        }
        if kinds == PYTHON
            && let Some(module) = args.iter().skip_while(|arg| *arg != "-m").nth(1)
        {
            let top = module.split('.').next().unwrap_or_default();
            let here = cwd.canonicalize().unwrap_or_else(|_| cwd.to_owned());
            let local = [here.join(top), here.join(format!("{top}.py"))];
            program.code.extend(local.into_iter().filter(|path| is_module(path, PYTHON)));
        }
        program.code.sort();
        program.code.dedup();
        Ok(program)
    }

    /// A version manager runs unconfined, so only the operator's command or PATH may lead to one.
    fn locate(
        &mut self,
        command: &Path,
        cwd: &Path,
        is_operators: bool,
        writable: &[PathBuf],
    ) -> Result<PathBuf, Error> {
        let found = match command.components().count() {
            1 => on_path(command, split_paths(&self.search_path)),
            _ => Some(cwd.join(command).components().collect::<PathBuf>()).filter(|f| f.exists()),
        };
        let shown = command.display();
        let found = found.ok_or_else(|| {
            let cwd = cwd.display();
            Error(format!(
                "the command `{shown}` was not found (in {cwd}); check `command` and PATH"
            ))
        })?;
        if !is_executable(&found) {
            return Err(Error(format!("cannot start `{shown}`: it is not an executable file")));
        }
        let is_trusted = is_operators
            || split_paths(&self.search_path).any(|folder| found.parent() == Some(&folder));
        let Some((manager, root)) = manager_of(&found).filter(|_| is_trusted) else {
            return Ok(found);
        };
        let safe: Vec<_> =
            split_paths(&self.search_path).filter(|f| is_out_of_reach(f, writable)).collect();
        let real = on_path(Path::new(manager), [root.join("bin")].into_iter().chain(safe.clone()))
            .filter(|manager| is_out_of_reach(manager, writable))
            .and_then(|manager| ask(&manager, name_of(&found), cwd, &safe))
            .ok_or_else(|| {
                Error(format!(
                    "`{shown}` is a shim, and `{manager} which {}` names no program or lies in \
                     `sandbox.write`; give the real program's path as `command`",
                    name_of(&found)
                ))
            })?;
        let folders = real.parent().map(PathBuf::from).into_iter();
        if let Ok(joined) = join_paths(folders.chain(split_paths(&self.search_path))) {
            self.search_path = joined.to_string_lossy().into_owned();
        }
        Ok(real)
    }

    fn add_executable(&mut self, file: &Path) {
        let Some(real) = self.add_if(file, is_executable) else { return };
        if let Some(prefix) = prefix_of(&real) {
            self.add_folders(prefix, &LIBRARIES);
            // Conda's OpenSSL has its own certificates.
            for name in ["ssl/cert.pem", "ssl/cacert.pem"] {
                self.add_if(&prefix.join(name), |f| f.is_file() && f.ends_with("ssl/cacert.pem"));
            }
        }
        // Homebrew links each package against the others.
        if let Some(cellar) = real.ancestors().find(|folder| name_of(folder) == "Cellar") {
            self.add_folders(cellar.parent().unwrap_or(cellar), &["Cellar", "opt", "lib"]);
        }
        let Some(Ok(venv)) = prefix_of(file).map(Path::canonicalize) else { return };
        let settings = venv.join("pyvenv.cfg");
        if !settings.symlink_metadata().is_ok_and(|about| about.is_file()) {
            return;
        }
        self.add_folders(&venv, &["bin", "lib", "lib64"]);
        let text = head(&settings).unwrap_or_default();
        self.code.push(settings);
        let home = text
            .lines()
            .filter_map(|line| line.split_once('='))
            .find(|(key, _)| key.trim() == "home");
        let base = home.map(|(_, home)| Path::new(home.trim()).join("python3"));
        let Some(base) = base.filter(|base| base.is_absolute()) else { return };
        self.add_if(&base, is_executable);
        if let Some(Ok(prefix)) = prefix_of(&base).map(Path::canonicalize)
            && is_executable(&prefix.join("bin/python3"))
        {
            self.add_folders(&prefix, &LIBRARIES);
        }
    }

    /// The script, the modules beside it, and for Node its packages.
    fn add_script(&mut self, script: PathBuf, kinds: &[&str]) {
        let is_code = |real: &Path| is_executable(real) || is_source(real, kinds);
        let Some(real) = self.add_if(&script, is_code) else { return };
        let Some(folder) = real.parent() else { return };
        if kinds == NODE {
            folder.ancestors().for_each(|above| self.add_folders(above, &["node_modules"]));
            if folder.ancestors().any(|above| name_of(above) == "node_modules") {
                return;
            }
            // A stray `npm install` leaves one in the home folder, whose `src` is no package's.
            let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
            let packages = folder.ancestors().take_while(|above| Some(*above) != home.as_deref());
            let mut manifests = packages.map(|above| above.join("package.json"));
            if let Some(manifest) = manifests.find(|file| file.is_file() && !file.is_symlink()) {
                let package = manifest.parent().unwrap_or(folder);
                self.add_folders(package, &["build", "dist", "lib", "src"]);
                self.code.push(manifest);
            }
        }
        let beside = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        self.code.extend(beside.filter(|path| is_module(path, kinds)));
    }

    /// `parent` has no links.
    fn add_folders(&mut self, parent: &Path, names: &[&str]) {
        // A link named `lib` could lead to /var/lib.
        let stays = |real: &Path| real.parent() == Some(parent) || name_of(real) == "node_modules";
        for name in names {
            self.add_if(&parent.join(name), |real| {
                real.is_dir() && names.contains(&name_of(real)) && stays(real)
            });
        }
    }

    /// Lists `path` and what it leads to, if that passes `test`.
    fn add_if(&mut self, path: &Path, test: impl Fn(&Path) -> bool) -> Option<PathBuf> {
        let real = path.canonicalize().ok().filter(|real| test(real))?;
        self.code.extend([path.to_owned(), real.clone()]);
        Some(real)
    }
}

pub(crate) fn default_search_path() -> String {
    std::env::var("PATH").unwrap_or_else(|_| "/usr/local/bin:/usr/bin:/bin".into())
}

fn on_path(name: &Path, folders: impl Iterator<Item = PathBuf>) -> Option<PathBuf> {
    folders.map(|folder| folder.join(name)).find(|file| file.is_absolute() && is_executable(file))
}

/// Whether neither `path` nor a folder on the way to it can be changed through `writable`.
pub fn is_out_of_reach(path: &Path, writable: &[PathBuf]) -> bool {
    let writable: Vec<_> = writable.iter().flat_map(|grant| grant.canonicalize()).collect();
    let mut way = path.ancestors().flat_map(Path::canonicalize);
    path.is_absolute() && !way.any(|real| writable.iter().any(|grant| real.starts_with(grant)))
}

fn ask(manager: &Path, name: &str, cwd: &Path, search_path: &[PathBuf]) -> Option<PathBuf> {
    // An empty PATH would mean the current folder.
    let search_path = join_paths(search_path).ok().filter(|joined| !joined.is_empty())?;
    let mut which = Command::new(manager);
    which.args(["which", name]).env("PATH", search_path).stdin(Stdio::null());
    let answer = which.current_dir(cwd.ancestors().find(|folder| folder.is_dir())?).output();
    let real = PathBuf::from(String::from_utf8(answer.ok()?.stdout).ok()?.trim_end());
    (real.is_absolute() && is_executable(&real)).then_some(real)
}

/// The interpreter that a script names, by path or through `env`.
fn shebang(file: &Path) -> Option<PathBuf> {
    let head = head(file)?;
    let mut lines = head.strip_prefix("#!")?.lines();
    let mut words = lines.next()?.split_whitespace();
    let first = words.next()?;
    // What pip and uv write where the interpreter's path is long or has a space.
    if let Some(quoted) = lines.next().and_then(|line| line.strip_prefix("'''exec' ")) {
        let path = Path::new(quoted.split_once(" \"$0\"")?.0.trim_matches(['"', '\'']));
        return Some(if path.is_absolute() { path.into() } else { file.with_file_name("python") });
    }
    match name_of(Path::new(first)) {
        "env" => words.find(|word| !word.starts_with('-') && !word.contains('=')).map(Into::into),
        _ => Some(first.into()),
    }
}

fn head(file: &Path) -> Option<String> {
    let mut head = Vec::new();
    File::open(file).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    Some(String::from_utf8_lossy(&head).into_owned())
}

/// The version manager whose shim this is, and its folder.
fn manager_of(file: &Path) -> Option<(&'static str, &Path)> {
    let folder = file.parent()?;
    let root = folder.parent()?;
    let manager =
        MANAGERS.into_iter().find(|name| name_of(root).trim_start_matches('.') == *name)?;
    (name_of(folder) == "shims" || manager == "volta").then_some((manager, root))
}

fn prefix_of(executable: &Path) -> Option<&Path> {
    executable.parent().filter(|folder| name_of(folder) == "bin")?.parent()
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o111 != 0)
}

fn is_source(path: &Path, kinds: &[&str]) -> bool {
    let fits = |real: &Path| real.extension().is_some_and(|end| kinds.iter().any(|k| end == *k));
    path.canonicalize().is_ok_and(|real| real.is_file() && fits(&real))
}

fn is_module(path: &Path, kinds: &[&str]) -> bool {
    let is_package = || ["__init__.py", "__main__.py"].iter().any(|file| path.join(file).is_file());
    !path.is_symlink() && (is_source(path, kinds) || kinds == PYTHON && is_package())
}
