//! The requests that wait for a server which may be slow, failing or absent.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::profiles::Upload;

/// Past either of these, the oldest is dropped.
const MAX_UPLOADS: usize = 20;
const MAX_BYTES: usize = 4 << 20;
/// The pause after a failure doubles from the first of these to the second.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A server that fails now and then is told of at most this often.
const BETWEEN_WARNINGS: Duration = Duration::from_secs(3600);

/// What has become of a request.
pub enum Answer {
    /// The server has answered with this status.
    Status(u16),
    /// It has not, for this reason. That must hold no part of the request.
    None(String),
}

/// One request is under way at a time.
#[derive(Default)]
pub struct Outbox {
    waiting: VecDeque<Upload>,
    under_way: Option<Upload>,
    /// When the last request failed, and how long the pause is since.
    pause: Option<(Instant, Duration)>,
    warned_at: Option<Instant>,
    /// How many profiles the server has taken.
    pub sent: u64,
    /// How many it has refused, or there was no room for.
    pub dropped: u64,
}

impl Outbox {
    /// Takes the latest profile.
    pub fn add(&mut self, upload: Upload) {
        self.waiting.push_back(upload);
        self.make_room();
    }

    fn make_room(&mut self) {
        let bytes = |waiting: &VecDeque<Upload>| {
            waiting.iter().map(|upload| upload.body.len()).sum::<usize>()
        };
        while self.waiting.len() > MAX_UPLOADS
            || self.waiting.len() > 1 && bytes(&self.waiting) > MAX_BYTES
        {
            self.waiting.pop_front();
            self.dropped += 1;
        }
    }

    /// How many are neither sent nor dropped.
    pub fn unsent(&self) -> u64 {
        self.waiting.len() as u64 + u64::from(self.under_way.is_some())
    }

    /// The request to send now, if there is one. Its answer has to be given to [`Self::answered`].
    pub fn next(&mut self, now: Instant) -> Option<Upload> {
        if self.under_way.is_some() || self.pause.is_some_and(|(since, pause)| now < since + pause)
        {
            return None;
        }
        self.under_way = self.waiting.pop_front();
        self.under_way.clone()
    }

    /// A profile is tried again unless the server has refused it for good. Gives a warning, for the first of a run
    /// of failures.
    pub fn answered(&mut self, answer: Answer, now: Instant) -> Option<String> {
        let upload = self.under_way.take()?;
        let (is_passing, why) = match answer {
            Answer::Status(200..300) => {
                (self.sent, self.pause) = (self.sent + 1, None);
                return None;
            }
            Answer::Status(status @ (401 | 403)) => {
                (false, format!("it has refused the credentials or the tenant ({status})"))
            }
            Answer::Status(status) => (
                matches!(status, 408 | 429 | 500..),
                format!("it has answered with the status {status}"),
            ),
            Answer::None(why) => (true, why),
        };
        if is_passing {
            self.waiting.push_front(upload);
            self.make_room();
        } else {
            self.dropped += 1;
        }
        let before = self.pause.map(|(_, pause)| pause);
        self.pause =
            Some((now, before.map_or(SHORTEST_PAUSE, |pause| LONGEST_PAUSE.min(2 * pause))));
        let is_news =
            before.is_none() && self.warned_at.is_none_or(|at| now >= at + BETWEEN_WARNINGS);
        is_news.then(|| {
            self.warned_at = Some(now);
            format!("cannot push to Pyroscope, as {why}. It keeps the last {MAX_UPLOADS} profiles, and tries again with growing pauses")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upload(number: u8) -> Upload {
        Upload { target: String::new(), body: vec![number] }
    }

    #[test]
    fn an_hour_with_no_server_costs_one_warning_few_tries_and_the_oldest_profiles() {
        let (mut outbox, start) = (Outbox::default(), Instant::now());
        let (mut tries, mut warnings) = (0, 0);
        for second in 0..3600 {
            let now = start + Duration::from_secs(second);
            if second % 15 == 0 {
                outbox.add(upload((second / 15) as u8));
            }
            if outbox.next(now).is_some() {
                tries += 1;
                warnings += outbox.answered(Answer::Status(500), now).iter().count();
            }
        }
        assert_eq!((warnings, outbox.dropped, outbox.unsent()), (1, 220, 20));
        assert!(tries < 25, "{tries}");
        assert_eq!(outbox.next(start + Duration::from_secs(4000)).unwrap().body, [220]);
    }

    #[test]
    fn a_profile_that_is_refused_for_good_is_not_sent_again() {
        let (mut outbox, now) = (Outbox::default(), Instant::now());
        (1..=2).for_each(|number| outbox.add(upload(number)));
        outbox.next(now);
        outbox.answered(Answer::Status(401), now);
        assert!(outbox.next(now).is_none());
        assert_eq!((outbox.next(now + SHORTEST_PAUSE).unwrap().body, outbox.dropped), (vec![2], 1));
    }
}
