//! A job's result as JUnit XML.
