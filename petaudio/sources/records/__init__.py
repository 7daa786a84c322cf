"""Files of records: their layouts, the scan that finds their types, and the source that they make."""
