"""The guard, and the Workloads of pods that no suspended job stands for."""
