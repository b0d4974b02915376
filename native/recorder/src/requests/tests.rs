use super::Entrance::{Admitted, Cut, Refused};
use super::*;

const SECOND: i64 = 1_000_000_000;
const ENTRY: Word = 10;
const SERVER: Word = 20;

fn running(filter: Wanted) -> Requests {
    let requests = Requests::new(filter);
    assert!(requests.begin(ENTRY, 0));
    requests
}

fn ended(requests: &Requests, now: i64) -> Vec<(Word, Option<Bound>)> {
    requests.review(now, |_| true).ended
}

#[test]
fn an_entry_process_is_inside_its_request_until_the_call_returns_whatever_its_token() {
    let requests = running(Wanted::All);
    assert_eq!(requests.admit(ENTRY, None, Traffic::None), Admitted);
    requests.finish(ENTRY, 5, false);
    assert_eq!(requests.admit(ENTRY, Some(ENTRY), Traffic::Sent), Refused);
    assert_eq!(requests.admit(ENTRY, Some(ENTRY), Traffic::Received), Refused);
    assert_eq!(requests.admit(SERVER, Some(ENTRY), Traffic::Sent), Admitted);
    assert_eq!(requests.admit(ENTRY, Some(ENTRY), Traffic::Received), Admitted);
    assert_eq!(requests.admit(SERVER, Some(SERVER), Traffic::Sent), Refused);
    assert_eq!(requests.admit(SERVER, None, Traffic::None), Refused);
}

#[test]
fn a_request_is_over_when_it_is_quiet_and_no_message_is_under_way() {
    let requests = running(Wanted::All);
    requests.admit(ENTRY, Some(ENTRY), Traffic::Sent);
    requests.finish(ENTRY, 5, false);
    let first = requests.review(10, |_| true);
    assert_eq!((first.released, first.wanted, first.is_waiting), (vec![ENTRY], 1, true));
    assert_eq!(ended(&requests, 2 * SECOND), []);
    requests.admit(SERVER, Some(ENTRY), Traffic::Received);
    assert_eq!(ended(&requests, 3 * SECOND), []);
    assert_eq!(ended(&requests, 4 * SECOND), [(ENTRY, None)]);
    assert_eq!(requests.admit(SERVER, Some(ENTRY), Traffic::Sent), Refused);
    assert!(!requests.review(5 * SECOND, |_| true).is_waiting);
}

#[test]
fn time_cuts_an_entry_call_and_the_work_that_goes_on_after_one() {
    let requests = running(Wanted::All);
    assert_eq!(ended(&requests, 59 * SECOND), []);
    assert_eq!(ended(&requests, 60 * SECOND), [(ENTRY, Some(Bound::Time))]);
    let requests = running(Wanted::All);
    requests.finish(ENTRY, 0, false);
    assert_eq!(ended(&requests, 5 * SECOND), [(ENTRY, Some(Bound::Time))]);
}

#[test]
fn the_first_event_beyond_a_bound_says_so_and_the_next_request_starts_afresh() {
    let requests = running(Wanted::All);
    let cases = [
        (Traffic::Sent, follow::MAX_HOPS, Bound::Hops),
        (Traffic::None, follow::MAX_EVENTS, Bound::Events),
    ];
    for (traffic, most, bound) in cases {
        let admit = || requests.admit(SERVER, Some(ENTRY), traffic);
        assert!((0..most).all(|_| admit() == Admitted));
        assert_eq!([admit(), admit()], [Cut(ENTRY, bound), Refused]);
        requests.begin(ENTRY, 1);
    }
}

#[test]
fn other_nodes_share_an_allowance_that_a_review_renews() {
    let requests = Requests::new(Wanted::All);
    assert!((0..follow::MAX_EVENTS).all(|_| requests.admit_foreign() == Admitted));
    assert_eq!(requests.admit_foreign(), Cut(0, Bound::Events));
    assert_eq!(requests.admit_foreign(), Refused);
    requests.review(0, |_| true);
    assert_eq!(requests.admit_foreign(), Admitted);
}

#[test]
fn only_the_requests_that_pass_the_filter_are_wanted() {
    let requests = running(Wanted::SlowerThan(10));
    requests.finish(ENTRY, 10, true);
    requests.begin(ENTRY, 20);
    requests.finish(ENTRY, 31, false);
    let review = requests.review(40, |_| true);
    assert_eq!((review.begun, review.wanted), (2, 1));
    let killed = running(Wanted::Exceptions);
    assert_eq!(killed.review(1, |_| false).ended, [(ENTRY, Some(Bound::Exit))]);
    assert_eq!(killed.review(2, |_| false).wanted, 1);
}

#[test]
fn a_full_table_gives_up_returned_requests_but_never_a_running_one() {
    let requests = Requests::new(Wanted::All);
    let processes = 1..=3 * CAPACITY as Word;
    let begun = Vec::from_iter(processes.filter(|&process| requests.begin(process, 0)));
    assert!(begun.len() <= CAPACITY && begun.iter().all(|&process| requests.is_running(process)));
    begun.iter().for_each(|&process| requests.finish(process, 1, false));
    assert!((100_000..100_100).all(|process| requests.begin(process, 2)));
}
