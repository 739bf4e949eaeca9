//! `npx` and `uvx` lines, as people paste them.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use wire::text::excerpt;

const WAY_OUT: &str = "install the server yourself and name its program in `command`, \
                       or set `sandbox: off` to run the line as written";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Manager {
    Npm,
    Uv,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Line {
    pub manager: Manager,
    /// The one that provides the command is first.
    pub packages: Vec<Package>,
    /// `None` where the package's own manifest decides.
    pub command: Option<String>,
    pub python: Option<String>,
    /// For the package manager, each as `--name=value`.
    pub options: Vec<String>,
    /// For the server.
    pub args: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Package {
    pub name: String,
    /// As the package manager takes it.
    pub request: String,
}

#[derive(Clone, Copy)]
enum Meaning {
    /// About prompts, output or the manager's own cache.
    Ignored,
    Package,
    Extra,
    Python,
    Passed(&'static str),
}

const NPM_OPTIONS: &[(&[&str], Meaning)] = &[
    (&["-y", "--yes", "-q", "--quiet", "-s", "--silent"], Meaning::Ignored),
    (&["--prefer-online", "--prefer-offline", "--no-audit", "--no-fund"], Meaning::Ignored),
    (&["-p", "--package"], Meaning::Package),
    (&["--registry"], Meaning::Passed("--registry")),
];

const UV_OPTIONS: &[(&[&str], Meaning)] = &[
    (&["-q", "--quiet", "--no-progress", "--isolated", "-n", "--no-cache"], Meaning::Ignored),
    (&["--refresh", "--reinstall", "-U", "--upgrade"], Meaning::Ignored),
    (&["--native-tls", "--system-certs"], Meaning::Ignored),
    (&["--from"], Meaning::Package),
    (&["-w", "--with"], Meaning::Extra),
    (&["-p", "--python"], Meaning::Python),
    (&["-i", "--index-url", "--default-index"], Meaning::Passed("--default-index")),
    (&["--index", "--extra-index-url"], Meaning::Passed("--index")),
    (&["--index-strategy"], Meaning::Passed("--index-strategy")),
    (&["--prerelease"], Meaning::Passed("--prerelease")),
    (&["--exclude-newer"], Meaning::Passed("--exclude-newer")),
];

#[expect(clippy::expect_used, reason = "constant patterns")]
static PATTERNS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [
        r"^((?:@[\w~-][\w.~-]*/)?[A-Za-z0-9][\w.~-]*)(?:@(?:[\w^~<>=*][\w.+^~<>=*| -]*)?)?$",
        r"^([A-Za-z0-9][\w.-]*)(\[[\w., -]*\])?(?:@([\w.!+]+)| *([<>=!~][\w.*+,<>=!~ ]*))?$",
        r"^(?:python|cpython|pypy)?[@-]?(?:[0-9<>=!~][0-9.,<>=!~*]*t?)?$",
        r"^\w[\w.-]*$",
    ]
    .map(|pattern| Regex::new(pattern).expect("valid"))
});

impl Line {
    /// `None` for a command that is no package launcher.
    pub fn parse(command: &Path, args: &[String]) -> Option<Result<Self, String>> {
        let program = command.file_name()?.to_str()?;
        let words: Vec<_> = args.iter().map(String::as_str).collect();
        let leading = words.iter().take_while(|word| word.starts_with('-')).count();
        let (before, after) = words.split_at(leading);
        let parsed = match (program, after) {
            ("npx", _) => Self::read(Manager::Npm, &words, false),
            ("npm", ["exec" | "x", rest @ ..]) => {
                Self::read(Manager::Npm, &[before, rest].concat(), true)
            }
            ("uvx", _) => Self::read(Manager::Uv, &words, false),
            ("uv", ["tool", "run", rest @ ..]) => {
                Self::read(Manager::Uv, &[before, rest].concat(), false)
            }
            ("bunx" | "pnpx", _)
            | ("pnpm" | "yarn", ["dlx", ..])
            | ("bun", ["x", ..])
            | ("pipx", ["run", ..]) => Err("only `npx` and `uvx` lines are installed".into()),
            _ => return None,
        };
        Some(
            parsed.map_err(|why| {
                format!("its `{program}` line cannot be confined: {why}; {WAY_OUT}")
            }),
        )
    }

    pub fn requests(&self) -> impl Iterator<Item = &str> {
        self.packages.iter().map(|package| package.request.as_str())
    }

    /// With `mixed`, options go on after the command, up to `--`.
    fn read(manager: Manager, words: &[&str], mixed: bool) -> Result<Self, String> {
        let [_, _, python_request, command_name] = &*PATTERNS;
        let (packages, command, python, options, args) = Default::default();
        let mut line = Self { manager, packages, command, python, options, args };
        let (mut extras, mut operands) = (Vec::new(), Vec::new());
        let known = if manager == Manager::Npm { NPM_OPTIONS } else { UV_OPTIONS };
        let mut words = words.iter().copied();
        while let Some(word) = words.next().filter(|word| *word != "--") {
            if !word.starts_with('-') {
                operands.push(word);
                if mixed { continue } else { break }
            }
            let (name, attached) = word.split_once('=').map_or((word, None), |(n, v)| (n, Some(v)));
            let meaning = known.iter().find(|(names, _)| names.contains(&name));
            let unknown = || format!("the option `{}` is not supported", excerpt(name, 60));
            let mut value =
                || attached.or_else(|| words.next()).ok_or(format!("`{name}` needs a value"));
            match meaning.ok_or_else(unknown)?.1 {
                Meaning::Ignored => {}
                Meaning::Package => line.packages.push(Package::parse(manager, value()?)?),
                Meaning::Extra => extras.extend(Package::parse_list(value()?)?),
                Meaning::Passed(name) => line.options.push(format!("{name}={}", value()?)),
                Meaning::Python => line.python = Some(value()?.to_owned()),
            }
        }
        // Any other request names a program, which uv would run to learn its version.
        if line.python.as_ref().is_some_and(|request| !python_request.is_match(request)) {
            return Err("`--python` must be a version, such as 3.12".into());
        }
        let mut operands = operands.into_iter().chain(words);
        let first = operands.next().ok_or("it names nothing to run")?;
        if line.packages.is_empty() {
            let package = Package::parse(manager, first)?;
            line.command = (manager == Manager::Uv).then(|| package.name.clone());
            line.packages.push(package);
        } else if command_name.is_match(first) {
            line.command = Some(first.to_owned());
        } else {
            return Err(format!("`{}` is not the name of a command", excerpt(first, 100)));
        }
        line.packages.extend(extras);
        line.args = operands.map(String::from).collect();
        Ok(line)
    }
}

impl Package {
    fn parse(manager: Manager, text: &str) -> Result<Self, String> {
        let [npm, uv, ..] = &*PATTERNS;
        let is_archive = [".tgz", ".tar", ".gz", ".zip", ".whl"].iter().any(|e| text.ends_with(e));
        let found = if manager == Manager::Npm { npm } else { uv }.captures(text);
        let found = found.filter(|_| !is_archive).ok_or_else(|| {
            format!("`{}` is not a package of a registry, by name and version", excerpt(text, 100))
        })?;
        let part = |index| found.get(index).map_or("", |part| part.as_str());
        let request = match part(3) {
            "" => text.to_owned(),
            "latest" => format!("{}{}", part(1), part(2)),
            version => format!("{}{}=={version}", part(1), part(2)),
        };
        Ok(Self { name: part(1).to_owned(), request })
    }

    /// A comma also joins the bounds of one package, and its extras.
    fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        let mut entries = Vec::<String>::new();
        for piece in text.split(',').map(str::trim) {
            let is_bound = piece.starts_with(['<', '>', '=', '!', '~']);
            match entries.last_mut() {
                Some(last) if is_bound || (last.contains('[') && !last.contains(']')) => {
                    *last += &format!(",{piece}");
                }
                _ => entries.push(piece.to_owned()),
            }
        }
        entries.iter().map(|entry| Self::parse(Manager::Uv, entry)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<Result<Line, String>> {
        let words: Vec<_> = text.split(' ').map(String::from).collect();
        Line::parse(Path::new(&words[0]), &words[1..])
    }

    #[test]
    fn reads_what_readmes_say() {
        for (text, requests, command, args) in [
            ("npx -y @a/b /srv --yes", "@a/b", None, "/srv --yes"),
            ("/opt/bin/npx --yes -- b@^1.2 -- x", "b@^1.2", None, "-- x"),
            ("npx -p a@next --package=b run -p 1", "a@next b", Some("run"), "-p 1"),
            ("npm -y exec a x --silent -- --port 1", "a", None, "x --port 1"),
            ("uvx a@latest --repository .", "a", Some("a"), "--repository ."),
            ("uvx -p 3.12 a[x]@1.0", "a[x]==1.0", Some("a"), ""),
            ("uv tool run -w b>1,<3,c[x,y] --from a==2 go", "a==2 b>1,<3 c[x,y]", Some("go"), ""),
        ] {
            let line = parse(text).unwrap().unwrap();
            assert_eq!(line.requests().collect::<Vec<_>>().join(" "), requests, "{text}");
            assert_eq!((line.command.as_deref(), &*line.args.join(" ")), (command, args), "{text}");
        }
        assert!(parse("npm start").is_none() && parse("uv run x.py").is_none());
    }

    #[test]
    fn refuses_the_rest() {
        for text in [
            "npx -y",
            "npx -c ls",
            "npx user/repo",
            "npx a@npm:b",
            "npx a@..",
            "npx a.tgz",
            "npx -p a ../x",
            "npm exec a --port 1",
            "uvx --from git+https://example.com/a a",
            "uvx --python ./program a",
            "uvx --with",
            "pnpm dlx a",
        ] {
            assert!(parse(text).unwrap().is_err(), "{text}");
        }
    }
}
