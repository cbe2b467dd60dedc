"""Hospitals on separate machines: provisioning, the coordinator's gateway and the site's resident process."""
