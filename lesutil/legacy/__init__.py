"""What only the notebooks of earlier releases need. Nothing else imports it."""
