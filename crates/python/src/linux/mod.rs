mod bundle;
mod meter;
mod outcome;
mod root;
mod runsc;
mod server;
mod supervisor;

pub use server::serve;
pub use supervisor::supervise;
