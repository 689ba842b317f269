"""Standing in front of an agent's services and stores, where no kill reaches."""
