//! Passwords of local logins, under Argon2id with the library's parameters (19 MiB, two passes).

use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use store::{Guess, Login, Store, StoreError, Verdict};
use tokio::sync::Semaphore;

const MIN_CHARS: usize = 12;
const MAX_CHARS: usize = 1024;

/// A flood of logins must leave memory and processors for calls.
static HASHING: Semaphore = Semaphore::const_new(2);
static QUEUED: Semaphore = Semaphore::const_new(128);

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error("the name or the password is wrong")]
    Wrong,
    #[error("too many failed logins; try again in {0} s")]
    Throttled(i64),
    #[error("too many logins are being checked; try again shortly")]
    Busy,
    #[error("a password must have {MIN_CHARS} to {MAX_CHARS} characters")]
    Length,
    #[error("the password could not be hashed")]
    Hashing,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// For [`Login::password_hash`].
pub async fn hash_password(password: String) -> Result<String, LoginError> {
    if !(MIN_CHARS..=MAX_CHARS).contains(&password.chars().count()) {
        return Err(LoginError::Length);
    }
    in_turn(move || hash(&password)).await?.ok_or(LoginError::Hashing)
}

/// Throttled and recorded. An unknown name costs the same work as a known one.
pub async fn check_password(
    store: &Store,
    guess: Guess,
    password: String,
    now: fn() -> i64,
) -> Result<Login, LoginError> {
    // On a task of its own, or a client that hangs up would have its hashing for free.
    let check = tokio::spawn(check(store.clone(), guess, password, now));
    check.await.map_err(|_| LoginError::Hashing)?
}

async fn check(
    store: Store,
    guess: Guess,
    password: String,
    now: fn() -> i64,
) -> Result<Login, LoginError> {
    if let wait @ 1.. = store.login_wait(&guess, now()).await? {
        return Err(LoginError::Throttled(wait));
    }
    let login = store.login(&guess.name).await?;
    let known = login.as_ref().map(|login| login.password_hash.clone());
    let matches = in_turn(move || match known {
        Some(hash) => Argon2::default().verify_password(password.as_bytes(), hash.as_str()).is_ok(),
        None => {
            std::hint::black_box(hash(&password));
            false
        }
    });
    let owner = login.as_ref().map(Login::person);
    match store.judge_guess(guess, owner, matches.await?, now()).await? {
        Verdict::Accepted => login.ok_or(LoginError::Wrong),
        Verdict::Refused => Err(LoginError::Wrong),
        Verdict::Wait(seconds) => Err(LoginError::Throttled(seconds)),
    }
}

fn hash(password: &str) -> Option<String> {
    let salt: [u8; 16] = rand::random();
    Some(Argon2::default().hash_password_with_salt(password.as_bytes(), &salt).ok()?.to_string())
}

async fn in_turn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, LoginError> {
    let _place = QUEUED.try_acquire().map_err(|_| LoginError::Busy)?;
    let _turn = HASHING.acquire().await.map_err(|_| LoginError::Busy)?;
    tokio::task::spawn_blocking(work).await.map_err(|_| LoginError::Hashing)
}
