//! Renders untrusted Markdown, which a run's own code may have written.
//!
//! Invariant: the output contains no raw HTML from the input, loads nothing, and links only to web pages.

use pulldown_cmark::{Alignment, Event, HeadingLevel, Options, Parser, Tag, TagEnd, html};

pub fn render(markdown: &str) -> String {
    let mut open_links = Vec::new();
    let events =
        Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH).filter_map(|event| {
            Some(match event {
                Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
                Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
                Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
                Event::Start(
                    Tag::Link { link_type, dest_url, title, id } | Tag::Image { link_type, dest_url, title, id },
                ) => {
                    let is_web = ["https://", "http://"].iter().any(|scheme| dest_url.starts_with(scheme));
                    open_links.push(is_web);
                    is_web.then_some(Event::Start(Tag::Link { link_type, dest_url, title, id }))?
                }
                Event::End(TagEnd::Link | TagEnd::Image) => open_links.pop()?.then_some(Event::End(TagEnd::Link))?,
                // Every heading becomes an h3, so that it ranks below the page's own heading for this text.
                Event::Start(Tag::Heading { .. }) => Event::Start(Tag::Heading {
                    level: HeadingLevel::H3,
                    id: None,
                    classes: Vec::new(),
                    attrs: Vec::new(),
                }),
                Event::End(TagEnd::Heading(_)) => Event::End(TagEnd::Heading(HeadingLevel::H3)),
                // Drop column alignments. They would become inline styles, which the content security policy forbids.
                Event::Start(Tag::Table(columns)) => Event::Start(Tag::Table(vec![Alignment::None; columns.len()])),
                other => other,
            })
        });
    let mut page = String::new();
    html::push_html(&mut page, events);
    page
}

#[cfg(test)]
mod tests {
    use super::render;

    #[test]
    fn formatting_is_kept_and_markup_images_and_odd_links_are_not() {
        assert_eq!(
            render("# A\r\n\r\n**b** [c](https://example.com)"),
            "<h3>A</h3>\n<p><strong>b</strong> <a href=\"https://example.com\">c</a></p>\n"
        );
        assert_eq!(render("<script>x</script>"), "<p>&lt;script&gt;x&lt;/script&gt;</p>\n");
        assert_eq!(render("[a](javascript:x) ![b](/logout) <i>"), "<p>a b &lt;i&gt;</p>\n");
        assert_eq!(render("![a](https://example.com/a.png)"), "<p><a href=\"https://example.com/a.png\">a</a></p>\n");
        assert!(render("| a |\n|--:|\n| 1 |").contains("<td>1</td>"));
    }
}
