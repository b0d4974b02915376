//! What the scrubber hides in terms and in text, and what it leaves.

use ferrotrace_format::{Cut, CutKind, Scrubber, SecretNames, Term};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const MARKER: &str = "<redacted>";
const SECRET_KEYS: [&str; 8] = [
    "password",
    "Password",
    "_csrf_token",
    "api_key",
    "X-Api-Key",
    "clientSecret",
    "secret_key_base",
    "SSN",
];
const PLAIN_KEYS: [&str; 6] = ["user", "tokens_left", "password_length", "key", "größe", "page"];
/// How a value is written under its key, as `K` and `V`.
const FORMS: [&str; 19] = [
    "/in?page=2&K=V&next=3",
    "user[K]=V&go=1",
    "user%5BK%5D=V&go=1",
    "back=%2Fin%3FK%3DV%26go%3D1",
    r#"{"id":1,"K":"V","go":true}"#,
    r#"{ "K" : "V" }"#,
    r#""{\"K\":\"V\",\"go\":1}""#,
    "\r\nK: V\r\nHost: shop\r\n",
    "Host=db;K=V;Port=1",
    "<K>V</K>",
    "form-data; name=\"K\"\r\n\r\nV\r\n--edge",
    r#"#{K => <<"V">>,id => 1}"#,
    r#"[{<<"K">>,<<"V">>},{id,1}]"#,
    r#"[{K,"V"}]"#,
    r#"#user{K = "V",id = 1}"#,
    r#"%{K: "V", id: 1}"#,
    r#"%{"K" => "V"}"#,
    r#"{:K, ~c"V"}"#,
    "UPDATE users SET K = 'V' WHERE id = 1",
];

fn scrubber() -> Scrubber {
    Scrubber::new(SecretNames::new(Vec::new(), true)).unwrap()
}

fn scrubbed(scrubber: &mut Scrubber, text: &str) -> String {
    let mut text = text.to_owned();
    scrubber.scrub_text(&mut text);
    text
}

fn binary(text: &str) -> Term {
    Term::Binary(text.as_bytes().into())
}

fn string(text: &str) -> Term {
    Term::List(text.chars().map(|character| Term::Integer(u32::from(character).into())).collect())
}

fn redacted() -> Term {
    Term::Cut(Box::new(Cut { kind: CutKind::Redacted, prefix: binary(""), size: None }))
}

/// Something with secrets in it, and what has to be left of it.
type Planted<T> = (T, T);

/// No plain value has a capital letter, so none is taken for a secret that is known.
fn secret() -> impl Strategy<Value = String> {
    "[A-Z][A-Z0-9]{7,30}"
}

fn plain() -> impl Strategy<Value = String> {
    "[a-zäß]{1,5}"
}

fn planted_text() -> impl Strategy<Value = Planted<String>> {
    let written = |form: &str, key: &str, value: &str| {
        let (before, after) = form.split_once('V').unwrap();
        format!("{}{value}{}", before.replace('K', key), after.replace('K', key))
    };
    let hidden = (select(&FORMS[..]), select(&SECRET_KEYS[..]), secret()).prop_map(
        move |(form, key, value)| (written(form, key, &value), written(form, key, MARKER)),
    );
    let kept = (select(&FORMS[..]), select(&PLAIN_KEYS[..]), plain()).prop_map(
        move |(form, key, value)| (written(form, key, &value), written(form, key, &value)),
    );
    let url = secret().prop_map(|value| {
        [&value, MARKER].map(|password| format!("postgres://shop:{password}@db/shop")).into()
    });
    let prose = plain().prop_map(|word| (word.clone(), word));
    prop::collection::vec(prop_oneof![4 => hidden, 4 => kept, 1 => url, 2 => prose], 1..6).prop_map(
        |parts| {
            let (whole, left): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
            (whole.join(" "), left.join(" "))
        },
    )
}

fn key(names: &'static [&'static str]) -> impl Strategy<Value = Term> {
    (select(names), select(vec![Term::atom as fn(&str) -> Term, binary, string]))
        .prop_map(|(name, spell)| spell(name))
}

fn planted_term() -> impl Strategy<Value = Planted<Term>> {
    let same = |term: Term| (term.clone(), term);
    // In a tuple, as text that is next to other text in a list is read as one.
    let boxed = |term| Term::Tuple(vec![term]);
    let leaf = prop_oneof![
        any::<i64>().prop_map(move |number| same(Term::Integer(number))),
        plain().prop_map(move |name| same(Term::atom(&name))),
        planted_text().prop_map(move |(whole, left)| (boxed(binary(&whole)), boxed(binary(&left)))),
        planted_text().prop_map(move |(whole, left)| (boxed(string(&whole)), boxed(string(&left)))),
    ];
    leaf.prop_recursive(4, 40, 4, |inner| {
        let value = prop_oneof![
            secret().prop_map(|text| binary(&text)),
            inner.clone().prop_map(|(whole, _)| whole)
        ];
        let entry = prop_oneof![
            (key(&SECRET_KEYS), value)
                .prop_map(|(key, value)| ((key.clone(), value), (key, redacted()))),
            (key(&PLAIN_KEYS), inner.clone())
                .prop_map(|(key, (whole, left))| ((key.clone(), whole), (key, left))),
        ];
        let entries = prop::collection::vec(entry, 1..4).prop_map(|all| all.into_iter().unzip());
        let items = prop::collection::vec(inner, 1..4).prop_map(|all| all.into_iter().unzip());
        let pairs = |all: Vec<(Term, Term)>| {
            Term::List(all.into_iter().map(|(key, value)| Term::Tuple(vec![key, value])).collect())
        };
        prop_oneof![
            entries.clone().prop_map(|(whole, left)| (Term::Map(whole), Term::Map(left))),
            entries.prop_map(move |(whole, left)| (pairs(whole), pairs(left))),
            items.clone().prop_map(|(whole, left)| (Term::List(whole), Term::List(left))),
            items.prop_map(|(whole, left)| (Term::Tuple(whole), Term::Tuple(left))),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn text_loses_its_secrets_and_nothing_else((whole, left) in planted_text()) {
        prop_assert_eq!(scrubbed(&mut scrubber(), &whole), left.clone());
        prop_assert_eq!(scrubbed(&mut scrubber(), &left), left);
    }

    #[test]
    fn a_term_loses_its_secrets_and_nothing_else((whole, left) in planted_term()) {
        prop_assert_eq!(scrubber().scrub_term(&whole), left);
    }

    #[test]
    fn text_that_is_cut_off_shows_no_part_of_a_secret(
        form in select(&FORMS[..]), value in secret(), kept in 1..8usize,
    ) {
        let start = form.split_once('V').unwrap().0.replace('K', "token");
        let cut = format!("{start}{}", &value[..kept]);
        prop_assert_eq!(scrubbed(&mut scrubber(), &cut), start + MARKER);
    }

    #[test]
    fn iodata_hides_a_secret_wherever_it_is_split(value in secret(), place in any::<prop::sample::Index>()) {
        let text = format!(r#"{{"id":1,"password":"{value}","go":2}}"#);
        let (first, second) = text.split_at(place.index(text.len()));
        let Term::List(parts) = scrubber().scrub_term(&Term::List(vec![binary(first), binary(second)])) else {
            panic!("it is no list any more")
        };
        let joined = parts.iter().flat_map(|part| match part { Term::Binary(bytes) => bytes.to_vec(), _ => Vec::new() });
        prop_assert_eq!(String::from_utf8(joined.collect()).unwrap(), text.replace(&value, MARKER));
    }
}

#[test]
fn text_that_only_mentions_a_secret_stays() {
    for text in [
        "SELECT u0.\"password\" FROM users WHERE u0.\"token\" = $1",
        "the password is too short",
        "Bearer token is missing",
        "in api_token:new/1 and Shop.Secret::Key",
        "https://shop.example:8443/reset?tokens=3&by=mail@shop",
        r#"{"password":null}"#,
    ] {
        assert_eq!(scrubbed(&mut scrubber(), text), text);
    }
}

#[test]
fn a_secret_with_no_key_is_known_by_its_form() {
    for (text, left) in [
        ("sent Bearer eyJhbGciOiJIUzI1NiJ9.e30 to it", "sent Bearer <redacted> to it"),
        ("ann $2b$12$R9h/cIPz0gi.URNNX3kh2O 7", "ann $2b$<redacted> 7"),
        ("amqp://guest:p@ss@mq:5672", "amqp://guest:<redacted>@mq:5672"),
        (
            "-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA",
            "-----BEGIN RSA PRIVATE KEY-----<redacted>-----END RSA",
        ),
    ] {
        assert_eq!(scrubbed(&mut scrubber(), text), left);
    }
}

#[test]
fn a_secret_is_known_again_whole_and_in_pieces() {
    let mut scrubber = scrubber();
    scrubbed(&mut scrubber, "token=9fQz7Lm2Xw4Rt8Yp1Kd6&password=p%40ss+w0rd");
    for (text, left) in [
        ("9fQz7Lm2Xw4Rt8Yp1Kd6", "<redacted>"),
        ("Rt8Yp1Kd6&go=1", "<redacted>&go=1"),
        ("begins with 9fQz7Lm2Xw4Rt8, and so on", "begins with <redacted>, and so on"),
        ("tried p@ss w0rd", "tried <redacted>"),
        ("9fQz is too little to tell by", "9fQz is too little to tell by"),
    ] {
        assert_eq!(scrubbed(&mut scrubber, text), left);
    }
}

#[test]
fn a_field_is_secret_by_its_name_in_a_record_of_that_size() {
    let mut scrubber = scrubber();
    scrubber.define_record("user", &["name".into(), "password".into()]);
    let user = |fields: &[Term]| Term::Tuple([&[Term::atom("user")], fields].concat());
    let (name, pin) = (binary("ann"), Term::Integer(4711));
    assert_eq!(
        scrubber.scrub_term(&user(&[name.clone(), pin.clone()])),
        user(&[name.clone(), redacted()])
    );
    let longer = user(&[name, pin.clone(), pin]);
    assert_eq!(scrubber.scrub_term(&longer), longer);
}

#[test]
fn the_argument_that_a_format_puts_under_a_secret_key_goes() {
    let logged = |password| {
        Term::Tuple(vec![
            string("~s failed, password=~p"),
            Term::List(vec![binary("ann"), password]),
        ])
    };
    assert_eq!(scrubber().scrub_term(&logged(binary("pw"))), logged(redacted()));
}
