"""One package per feature, with its logic, result types and views."""
