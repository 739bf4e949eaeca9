//! The OCI description of a sandbox: all that the code can see.

use anyhow::{Context, Result};
use config::Python;
use serde_json::json;

use super::root;

const NOBODY: u32 = 65534;
const SCRATCH_BYTES: u64 = 64 << 20;
const OPEN_FILES: u64 = 256;
/// Each thread reserves a stack and a heap that it mostly never touches.
const SPARE_ADDRESS_BYTES: u64 = 2 << 30;

pub fn describe(settings: &Python) -> Result<String> {
    let root = settings.root.as_deref().context("no root was chosen")?;
    let limits = [
        ("RLIMIT_NPROC", settings.processes),
        ("RLIMIT_AS", settings.memory_bytes() + SPARE_ADDRESS_BYTES),
        ("RLIMIT_NOFILE", OPEN_FILES),
    ];
    let scratch = |path| {
        let options = ["mode=1777".to_owned(), format!("size={SCRATCH_BYTES}")];
        json!({ "destination": path, "type": "tmpfs", "source": "tmpfs", "options": options })
    };
    let namespaces = ["pid", "network", "ipc", "uts", "mount"].map(|kind| json!({ "type": kind }));
    let python = root::interpreter(root)?;
    let description = json!({
        "ociVersion": "1.0.0",
        "hostname": "sandbox",
        "root": { "path": root, "readonly": true },
        "mounts": [scratch("/tmp"), scratch("/dev/shm")],
        "linux": { "namespaces": namespaces },
        "process": {
            "args": [python, "-I", "-X", "utf8", "-c", include_str!("start.py")],
            "cwd": "/tmp",
            "env": [],
            "user": { "uid": NOBODY, "gid": NOBODY },
            "capabilities": {},
            "noNewPrivileges": true,
            "rlimits": limits.map(|(kind, most)| json!({ "type": kind, "soft": most, "hard": most })),
        },
    });
    Ok(description.to_string())
}
