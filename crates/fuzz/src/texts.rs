//! Fuzzes the readers of what people type or publish: policies, pod templates, host keys and Markdown. The input's
//! first line names the format.

use furrow_model::automation::policies;
use furrow_model::markdown;
use furrow_model::protocol::pods;

pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    match text.split_once('\n').unwrap_or_default() {
        ("rego", text) => {
            let is_read = policies::check_input(text).is_ok() & policies::check_input_names(text).is_ok();
            is_read & policies::default_query(text).is_some_and(|query| policies::check_query(&query).is_ok())
        }
        ("manifest", text) => policies::read_manifest(text)
            .inspect(|all| assert!(all.iter().all(|it| it.query.starts_with("data."))))
            .is_ok(),
        ("pod", text) => {
            pods::read_template(text).inspect(|pod| assert!(pod["spec"]["containers"][0].is_object())).is_ok()
        }
        ("hosts", text) => {
            let has_one_line =
                |(host, key): &(String, String)| !host.contains(char::is_whitespace) && !key.contains('\n');
            furrow_git::ssh::read_known_hosts(text).inspect(|all| assert!(all.iter().all(has_one_line))).is_ok()
        }
        ("markdown", text) => check_markdown(text),
        _ => false,
    }
}

fn check_markdown(text: &str) -> bool {
    const TAGS: &str = "a blockquote br code del em h3 hr li ol p pre strong table tbody td th thead tr ul";
    let page = markdown::render(text);
    assert!(page.len() < 1_000_000 + 100 * text.len(), "{} bytes have become {}", text.len(), page.len());
    for tag in page.split('<').skip(1) {
        let name = tag.trim_start_matches('/').split([' ', '>']).next().unwrap_or_default();
        assert!(TAGS.split(' ').any(|known| known == name), "<{tag}");
        assert!(!tag.starts_with("a ") || tag.starts_with("a href=\"http"), "<{tag}");
    }
    true
}
