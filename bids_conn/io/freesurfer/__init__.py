"""FreeSurfer's subject folders, tables and parcellations."""
