//! The two promises to users of every release: its names keep working, and what it stored opens whole.

mod names;
mod upgrade;
