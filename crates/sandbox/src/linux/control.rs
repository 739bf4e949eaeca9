//! The socket between the gateway and a sandbox's first process. Its closing ends the sandbox.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

const SPACE: usize = rustix::cmsg_space!(ScmRights(1));

/// Sends a value, and with it perhaps a descriptor.
pub(super) fn send(
    mut socket: &UnixStream,
    value: &impl Serialize,
    fd: Option<BorrowedFd>,
) -> io::Result<()> {
    let body = serde_json::to_vec(value)?;
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut extra = SendAncillaryBuffer::new(&mut space);
    extra.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
    sendmsg(socket, &[IoSlice::new(&body.len().to_ne_bytes())], &mut extra, SendFlags::NOSIGNAL)?;
    socket.write_all(&body)
}

pub(super) fn receive<T: DeserializeOwned>(
    socket: &UnixStream,
) -> io::Result<(T, Option<OwnedFd>)> {
    let mut length = [0; size_of::<usize>()];
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut extra = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
    rustix::io::retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut extra, flags)
    })?;
    let fd = extra.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    let mut body = Vec::new();
    socket.take(usize::from_ne_bytes(length) as u64).read_to_end(&mut body)?;
    Ok((serde_json::from_slice(&body)?, fd))
}
