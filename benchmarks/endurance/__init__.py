"""What a server does over crashes and over time, on a tiny generated model."""
