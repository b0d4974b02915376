//! The NIFs behind `ferrotrace_push`, which sends the requests that these make.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use ferrotrace_format::Window;
use ferrotrace_push::{Answer, Outbox, Profiles};
use rustler::{Binary, Env, NewBinary, NifUntaggedEnum};

use crate::vm::host::Handle;
use crate::vm::resource::Resource;

/// Making a profile takes long, and is no reason for the sender to wait on a normal scheduler.
struct Pusher {
    reading: Mutex<(Window, Profiles)>,
    outbox: Mutex<Outbox>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(NifUntaggedEnum)]
#[rustler(decode)]
enum Outcome {
    Status(u16),
    Failure(String),
}

#[rustler::nif]
fn push_open(service: &str, labels: Vec<(String, String)>) -> Result<Resource<Pusher>, String> {
    let reading = Mutex::new((Window::default(), Profiles::new(service, labels)?));
    Ok(Resource(Arc::new(Pusher { reading, outbox: Mutex::default() })))
}

/// Reads the recorder's live queue of this number. With `is_complete`, it makes a profile of what it has read.
#[rustler::nif(schedule = "DirtyCpu")]
fn push_read(pusher: Resource<Pusher>, handle: Handle, queue: usize, is_complete: bool) -> bool {
    let (window, profiles) = &mut *locked(&pusher.reading);
    while let Some(bytes) = handle.recorder().pull(queue) {
        window.feed(&bytes);
    }
    is_complete
        .then(|| profiles.take(window))
        .flatten()
        .map(|upload| locked(&pusher.outbox).add(upload))
        .is_some()
}

#[rustler::nif]
fn push_next(env: Env<'_>, pusher: Resource<Pusher>) -> Option<(String, Binary<'_>)> {
    let upload = locked(&pusher.outbox).next(Instant::now())?;
    let mut body = NewBinary::new(env, upload.body.len());
    body.copy_from_slice(&upload.body);
    Some((upload.target, body.into()))
}

#[rustler::nif]
fn push_answered(pusher: Resource<Pusher>, outcome: Outcome) -> Option<String> {
    let answer = match outcome {
        Outcome::Status(status) => Answer::Status(status),
        Outcome::Failure(why) => Answer::None(why),
    };
    locked(&pusher.outbox).answered(answer, Instant::now())
}

/// Those that were sent, dropped, and neither.
#[rustler::nif]
fn push_counts(pusher: Resource<Pusher>) -> (u64, u64, u64) {
    let outbox = locked(&pusher.outbox);
    (outbox.sent, outbox.dropped, outbox.unsent())
}
