"""Survey figures: individuals and MaxN per class, from tracks that are confirmed and merged."""
