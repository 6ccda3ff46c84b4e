"""What fastexcel does not tell `sheets` about a workbook: merged cells, number formats, the calendar and the size."""
