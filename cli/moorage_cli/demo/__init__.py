"""`moorage demo`: a short tour of the scheduler, on a throwaway real control plane."""
