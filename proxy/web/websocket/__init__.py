"""Carries WebSocket mode: the upgrade, the lanes and their limits. `fronts/socket` knows what the frames mean."""
