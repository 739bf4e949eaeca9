//! The call path and the endpoints.
