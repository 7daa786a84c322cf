"""Reading records from text: JSON, and tables and lists with any separator."""
