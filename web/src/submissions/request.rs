//! Reads the ticket and the values from the body of a POST request, and keeps the body for the handler.

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, header};
use furrow_platform::Error;
use futures::{StreamExt, stream};

use super::ticket::FIELD;

/// This is twice a handler's limit, because a ticket can carry a whole form's values, encoded twice.
const MAX_FORM_BYTES: usize = 2 * crate::BODY_LIMIT;
/// Uploads are streamed, so only this many leading bytes are used to tell two of them apart. They include the file's
/// name, and a state's serial and lineage.
const UPLOAD_PREFIX: usize = 1 << 20;

#[derive(Default)]
pub struct SubmittedForm {
    pub ticket: Option<String>,
    /// The fields other than the ticket. They are not read for an upload.
    pub values: Vec<(String, String)>,
    /// Identifies the submission. It is equal for two requests that send the same ticket and values.
    pub content: String,
    pub is_upload: bool,
}

pub fn encode(values: &[(String, String)]) -> String {
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(values).finish()
}

/// Reads at least `length` bytes if there are so many, and returns them with a body that starts from the beginning.
async fn peek(body: Body, length: usize) -> Result<(Bytes, Body), Error> {
    let (mut start, mut rest) = (Vec::new(), body.into_data_stream().fuse());
    while start.len() < length
        && let Some(piece) = rest.next().await
    {
        start.extend_from_slice(
            &piece.map_err(|_| Error::invalid("", "The form did not arrive whole. Send it again."))?,
        );
    }
    let start = Bytes::from(start);
    Ok((start.clone(), Body::from_stream(stream::iter([Ok(start)]).chain(rest))))
}

pub async fn read(headers: &HeaderMap, body: Body) -> Result<(SubmittedForm, Body), Error> {
    let kind = headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    if let Some((_, boundary)) = kind.strip_prefix("multipart/form-data").and_then(|it| it.split_once("boundary=")) {
        // Read 64 KB more to make up for the boundaries, which are removed before the prefix is cut.
        let (start, body) = peek(body, UPLOAD_PREFIX + (64 << 10)).await?;
        return Ok((read_upload(&start, boundary.trim_matches('"')), body));
    }
    let (bytes, body) = peek(body, MAX_FORM_BYTES).await?;
    if bytes.len() >= MAX_FORM_BYTES {
        return Err(Error::TooLarge(format!("A form can hold at most {} MB.", crate::BODY_LIMIT >> 20)));
    }
    let mut values = Vec::from_iter(url::form_urlencoded::parse(&bytes).into_owned());
    let content = encode(&values);
    let ticket = values.iter().position(|(name, _)| name == FIELD).map(|index| values.remove(index).1);
    Ok((SubmittedForm { ticket, values, content, is_upload: false }, body))
}

fn read_upload(start: &[u8], boundary: &str) -> SubmittedForm {
    let text = String::from_iter(start.iter().copied().map(char::from));
    let first_field = text.split_once("\r\n\r\n").filter(|(head, _)| head.contains(&format!(" name=\"{FIELD}\"")));
    let Some((ticket, _)) = first_field.and_then(|(_, rest)| rest.split_once("\r\n")) else {
        return SubmittedForm::default();
    };
    // Remove the boundary, because a browser chooses a new one for each request.
    let content = text.replace(boundary, "").chars().take(UPLOAD_PREFIX).collect();
    SubmittedForm { ticket: Some(ticket.to_owned()), values: Vec::new(), content, is_upload: true }
}
