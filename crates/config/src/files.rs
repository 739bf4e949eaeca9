//! Finding and reading the operator's files.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// A text file as editors save it: UTF-8, or UTF-16 with its byte-order mark.
pub fn read_text(path: &Path, limit_mib: u64) -> io::Result<String> {
    let mut file = File::open(path)?.take((limit_mib << 20) + 1);
    let mut text = String::new();
    let read = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(&mut file)
        .read_to_string(&mut text);
    if file.limit() == 0 {
        return Err(io::Error::other(format!("it is larger than the limit of {limit_mib} MiB")));
    }
    read.map(|_| text)
}

/// `path` from `folder`, or from the home folder after `~/`. Symbolic links stay: a virtual
/// environment's interpreter works only under its own name.
pub fn locate(folder: &Path, path: &Path) -> Result<PathBuf, String> {
    let whole = match path.strip_prefix("~") {
        Ok(rest) => std::env::home_dir().ok_or("`~` needs a home folder: set HOME")?.join(rest),
        Err(_) => folder.join(path),
    };
    Ok(whole.components().collect())
}
