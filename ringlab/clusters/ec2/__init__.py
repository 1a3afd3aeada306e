"""EC2, with boto3: SSH plus finding the hosts by tag, and making and removing them."""
