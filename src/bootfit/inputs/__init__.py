"""From what users pass to checked, padded arrays. All validation of data happens here."""
