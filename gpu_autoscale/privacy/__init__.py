"""What may leave the administrator's hands: to a team, or in a support bundle."""
