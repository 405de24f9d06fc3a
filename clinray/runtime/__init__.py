"""Ray, storage, privacy settings, progress and errors."""
