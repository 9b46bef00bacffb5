"""The outputs of fMRIPrep, XCP-D and giga_connectome."""
