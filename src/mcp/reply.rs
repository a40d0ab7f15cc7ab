//! What a tool answers with.

pub type Result<T, E = ToolError> = std::result::Result<T, E>;

/// A tool's answer.
#[derive(Debug)]
pub struct ToolReply<T> {
    /// The `structuredContent`. It must serialise as an object.
    pub value: T,
    /// The server's own words, such as what to call next.
    pub advice: String,
    /// Whatever holds text of the debugged program. It is marked as data, and paged.
    pub data: String,
}

/// Why a call failed, and what to do next. Any error converts to it.
#[derive(Debug)]
pub struct ToolError(pub String);

impl<E: std::error::Error> From<E> for ToolError {
    fn from(error: E) -> ToolError {
        ToolError(error.to_string())
    }
}
