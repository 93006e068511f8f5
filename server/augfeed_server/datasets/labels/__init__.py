"""What is known of each kind of label: how it is checked, stored and joined."""
