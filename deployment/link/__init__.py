"""What both ends share: cards, certificates, the HTTP that they speak, and their life as processes."""
