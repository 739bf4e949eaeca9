use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::*;

const EXAMPLE: &str = r#"
listen: 127.0.0.1:8750
public_url: HTTPS://MCP.example.com:443/
identity:
  issuers:
    - issuer: https://login.example.com
      jwks_file: ./jwks.json
      claims: { tenant: org_id, roles: groups }
      audience: api://gateway
servers:
  shop:
    url: https://shop.internal/mcp
    data: confidential
    outbound: false
    tools:
      refund:
        tier: send
        scopes: [refunds.write, "issue.create:{args.repo}"]
        bind: { clerk: user.id }
        schema: { properties: { amount_cents: { maximum: 50000 }, note: { const: null } } }
      "*": { tier: read, timeout: 5s, scopes: [shop], bind: { tenant_id: user.tenant }, schema: {} }
      get_order:
  awslabs.aws-iac-mcp-server:
    command: ./venv/bin/python
    args: [-y, 8080, true, 1.10, no, 0x1F, 007, 1234e5678, "", 123456789012345678901234567890123456789012]
    env: { PORT: 8080, DEBUG: off }
    sandbox: off
rules:
  - { name: support, tools: [shop.*, files.read_*], who: '"support" in user.roles', then: allow }
  - { name: own-orders, tools: [shop.refund], when: args.tenant != user.tenant, then: deny }
  - { name: unattended-refunds, tools: [shop.refund], then: waive }
"#;

fn parse(text: &str) -> Config {
    Config::parse(Path::new("/etc/gate/c.yaml"), text).unwrap_or_else(|e| panic!("{text}\n{e}"))
}

fn refusal(text: &str) -> String {
    Config::parse(Path::new("c.yaml"), text).expect_err(text).to_string()
}

/// Each line is YAML, ` => `, and part of the message; `$` in `frame` stands for the YAML.
fn refuses(frame: &str, cases: &str) {
    for (yaml, expected) in cases.trim().lines().map(|line| line.trim().split_once(" => ").unwrap())
    {
        let said = refusal(&frame.replace('$', &yaml.replace("\\n", "\n")));
        assert!(said.contains(expected), "{yaml}\nexpected: {expected}\n{said}");
    }
}

#[test]
fn reads_a_whole_file() {
    let config = parse(EXAMPLE);
    assert_eq!(config.public_url, "https://mcp.example.com");
    assert_eq!(config.store, Path::new("/etc/gate/state"));
    assert_eq!(config.identity.issuers[0].audience, ["api://gateway"]);
    assert_eq!(config.identity.issuers[0].claims.user, "sub");
    let watched = ["/etc/gate/c.lock", "/etc/gate/c.yaml", "/etc/gate/jwks.json"];
    assert_eq!(config.watched_files(), watched.map(PathBuf::from));
    let when = config.rules[1].when.as_ref().unwrap();
    assert_eq!(when.value, "args.tenant != user.tenant");
    assert_eq!(when.place, Place { line: 30, column: 53 });
    assert_eq!(config.rules[2].lifts, [Lift::Tier]);
    let limits: Vec<_> = config.servers.values().map(|server| server.max_connections).collect();
    assert_eq!(limits, [1024, 32]);
}

#[test]
fn an_exact_name_adds_to_globs() {
    let refund = parse(EXAMPLE).servers["shop"].tool("refund");
    assert_eq!((refund.tier, refund.timeout), (Some(Tier::Send), Some(Duration::from_secs(5))));
    assert_eq!((refund.scopes.len(), refund.bind.len(), refund.schema.len()), (3, 2, 2));
}

#[test]
fn scalars_keep_their_text() {
    let target = parse(EXAMPLE).resolve("awslabs.aws-iac-mcp-server").unwrap().target;
    let Target::Stdio { command, args, env, cwd } = target else { panic!() };
    assert_eq!((command, cwd), ("/etc/gate/venv/bin/python".into(), "/etc/gate".into()));
    let written =
        "-y 8080 true 1.10 no 0x1F 007 1234e5678  123456789012345678901234567890123456789012";
    assert_eq!(args.join(" "), written);
    assert_eq!(env, [("PORT".into(), "8080".into()), ("DEBUG".into(), "off".into())]);
}

#[test]
fn accepts_empty_sections_and_aliases() {
    for text in ["", "# nothing\n", "---\n", "rules:\nservers:\nidentity:\naudit: ~\nhosts: null\n"]
    {
        assert_eq!(parse(text).public_url, "http://127.0.0.1:8750");
    }
    let config =
        parse("servers:\n  a: &a { command: x, env: , idle: 1m }\n  b: { <<: *a, command: y }");
    assert_eq!(config.servers["b"].idle, Duration::from_secs(60));
    assert_eq!(config.servers["b"].launch().unwrap().command, "y");
    assert_eq!(parse("listen: '[::1]:1'\ntls: {cert: a, key: b}").public_url, "https://[::1]:1");
    parse("hosts: [localhost:1]\nidentity: { anonymous: { user: me } }");
}

#[test]
fn shows_every_unknown_key_in_place() {
    let said = refusal("lisen: 1\nidentity: { isuers: [] }");
    let first =
        "c.yaml:1:1: unknown key `lisen`\n  | lisen: \n  | ^\n  help: did you mean `listen`?\n";
    assert!(said.starts_with(first), "{said}");
    assert!(said.contains("c.yaml:2:13: unknown key `isuers`"), "{said}");
}

#[test]
fn refuses_bad_yaml_and_addresses() {
    refuses(
        "$",
        "
        store: a\\nstore: b => c.yaml:2:1: duplicate key `store`
        audit:\\n\tcheckpoints: a => indented with a tab
        store: a\\n---\\nstore: b => second YAML document
        [a] => the file must be a map
        limit: [] => did you mean `limits`
        path: x => unknown key `path`
        store: postgres://db/x => only in SQLite
        tls: => `tls` has no value
        tls: { cert: a } => `tls` needs `key`
        listen: 8750 => IP address and a port
        listen: 127.0.0.1:0 => port 0
        listen: 0.0.0.0:1 => `public_url` must be set
        public_url: http://example.com => must be HTTPS
        public_url: http://localhost.example.com => must be HTTPS
        public_url: https://example.com/mcp => no path
        public_url: https://me@example.com => user name
        origins: ['https://*.example.com'] => wildcard
        hosts: ['https://example.com'] => no scheme
    ",
    );
    refuses(
        "identity: { anonymous: { user: me } }\n$",
        "
        listen: 0.0.0.0:1\\npublic_url: http://localhost:1 => `listen` is not loopback
        public_url: https://example.com => `public_url` is not loopback
        hosts: [example.com] => `hosts` is not loopback
        origins: [https://example.com] => `origins` is not loopback
    ",
    );
    let level = |n: u8| format!("l{}: &l{} [{}]\n", n + 1, n + 1, format!("*l{n}, ").repeat(10));
    let bomb = format!("l0: &l0 x\n{}", (0..12).map(level).collect::<String>());
    assert!(refusal(&bomb).contains("past the limit"), "{}", refusal(&bomb));
}

#[test]
fn refuses_bad_issuers() {
    refuses(
        "public_url: https://me.example\nidentity: { issuers: [{ issuer: $ }] }",
        "
        http://a.example => must be HTTPS
        https://me.example/ => gateway's own
        https://a.example }, { issuer: https://a.example => listed twice
        https://a.example, jwks_file: a, jwks_url: https://a.example => exclude each other
        https://a.example, jwks_url: http://a.example => must be HTTPS
        https://a.example, tenants: => `tenants` has no value
        https://a.example, roles: null => `roles` has no value
    ",
    );
}

#[test]
fn refuses_bad_servers() {
    refuses(
        "servers: { a: { $ } }",
        r#"
        owner: me => exactly one of
        url: http://a, command: a => exactly one of
        url: http://a, env: {} => works only with `command`
        url: ftp://a => must start with https://
        url: http://a, headers: { Mcp-Name: x } => sets the header
        url: http://a, headers: { X: a, x: b } => given twice
        url: http://a, headers: { X: "a\rb" } => line break
        url: http://a, credentials: minted => unknown key
        command: npx -y x => not run by a shell
        command: a, args: ["${1"] => malformed reference
        command: a, args: -y => must be a list
        command: a, sandbox: on => must be `off` or a map
        command: a, sandbox: false => must be `off` or a map
        command: a, sandbox: { memory: 512 } => must be a size
        command: a, sandbox: { network: [a.com/b] } => no scheme or path
        command: a, share: tenant, args: ["{user}"] => has no one value
        command: a, timeout: 30 => needs a unit
        command: a, timeout: 0s => more than zero
        command: a, timeout: 25h => at most 24h
        command: a, outbound: no => true or false
        command: a, max_calls: 0 => from 1 to 1000000
        command: a, meta: [io.modelcontextprotocol/x] => reserved
        command: a, tools: { t: { tier: red } } => one of: read, write
        command: a, tools: { t: { scopes: [a b] } } => valid OAuth scope
        command: a, tools: { t: { scopes: } } => has no value
        command: a, tools: { t: { bind: { x: } } } => has no value
        command: a }, A: { command: a => only by case
        command: a }, a.b: { command: a => ambiguous
        command: a }, b/c: { command: a => valid server name
    "#,
    );
}

#[test]
fn an_empty_condition_opens_nothing() {
    refuses(
        "rules:\n- name: r\n  tools: [a.*]\n  then: allow\n  $",
        "
        who: => c.yaml:5:3: `who` has no value
        when: ~ => `when` has no value
        who: ' ' => `who` is empty
        when: ! args.dry_run => as a tag
        when: !args.dry_run => as a tag
        by: finance => only with `then: approve`
        lifts: [flow] => only with `then: waive`
        \\n- { name: r, tools: [a], then: deny } => also named
        \\n- { name: s, tools: [], then: deny } => matches nothing
    ",
    );
}

#[test]
fn never_shows_a_literal_secret() {
    for server in [
        "{ url: http://a, headers: { Host: hunter2 } }",
        "{ url: http://a, headers: { X: hunter2 }, timeout: 1 }",
        "{ url: http://a, heders: { X: hunter2 } }",
        "{ url: http://a, headers: [hunter2] }",
        "{ url: 'http://me:hunter2@a' }",
        "{ command: a, env: { KEY=hunter2 } }",
        "{ command: a, env: { KEY: 'hunter2${' } }",
        "[{ command: a, env: { KEY: hunter2 } }]",
        "\n    headers:\n    X: hunter2",
        "\n    env:\n      X: hunter2: x",
        "\n    env:\n      X: *hunter2",
        "\n    env:\n      X: !hunter2!x y",
        "\n    env:\n      X: a\n      X: hunter2",
    ] {
        let said = refusal(&format!("servers:\n  a: {server}"));
        assert!(!said.contains("hunter2"), "{said}");
    }
    let config = parse("servers: { a: { url: 'http://a/hunter2', headers: { X: hunter2 } } }");
    assert!(!format!("{config:?} {:?}", config.resolve("a").unwrap()).contains("hunter2"));
    assert!(refusal("\"\\e[2J\": 1").contains("`\\u001b[2J`"));
}

#[test]
fn resolves_references() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("key"), "\u{feff}the-s3cret\r\n").unwrap();
    let text = "servers:
      a: { url: http://a, headers: { X: 'Bearer ${file:key} $${A}', Y: plain } }
      b: { command: b, args: ['${COUNTERSIGN_UNSET}', '${file:none}', '${PATH}'] }";
    let config = Config::parse(&folder.path().join("c.yaml"), text).unwrap();
    let Endpoint { target: Target::Http { headers, .. }, secrets, .. } =
        config.resolve("a").unwrap()
    else {
        panic!()
    };
    assert_eq!(headers["x"], "Bearer the-s3cret ${A}");
    assert_eq!(secrets, ["the-s3cret"]);
    assert!(config.watched_files().contains(&folder.path().join("key")));
    let problems = config.resolve("b").unwrap_err().0;
    assert_eq!(problems.len(), 2);
    assert!(problems[0].message.contains("COUNTERSIGN_UNSET, which is not set"));
}

#[test]
fn loads_files_as_people_save_them() {
    let folder = tempfile::tempdir().unwrap();
    let load = |bytes: Vec<u8>| {
        fs::write(folder.path().join("c.yaml"), bytes).unwrap();
        Config::load(&folder.path().join("c.yaml")).map(|config| format!("{:?}", config.rules))
    };
    let clean = load(EXAMPLE.into()).unwrap();
    let windows = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    assert_eq!(load(windows.encode_utf16().flat_map(u16::to_le_bytes).collect()).unwrap(), clean);
    assert_eq!(load(windows.into()).unwrap(), clean);
    assert!(load(b"# caf\xe9".into()).unwrap_err().to_string().contains("save it as UTF-8"));
    assert!(load(vec![b'#'; 5 << 20]).unwrap_err().to_string().contains("limit of 4 MiB"));
}

#[test]
fn the_schema_is_closed_and_described() {
    let schema = wire::Json::parse(json_schema()).unwrap();
    let sections: Vec<_> =
        schema.root().descendants().filter(|n| n.get("properties").is_some()).collect();
    assert!(sections.len() >= 10);
    for section in sections {
        assert_eq!(section.get("additionalProperties").unwrap().as_bool(), Some(false));
        for (key, value) in section.get("properties").unwrap().members() {
            assert!(value.get("description").is_some() && value.get("type").is_some(), "{key}");
        }
    }
}

#[test]
fn globs() {
    for (pattern, text) in [("*", ""), ("a.*", "a.b/c.d"), ("*b*b", "abab"), ("a**c", "ac")] {
        assert!(glob_matches(pattern, text), "{pattern}");
    }
    for (pattern, text) in
        [("a", "ab"), ("a*a", "a"), ("a?", "ab"), ("*b*b*", "ab"), ("a.*", "ab.c")]
    {
        assert!(!glob_matches(pattern, text), "{pattern}");
    }
}
